"""The winner's slowest layers and their rooflines, from the sweep's last `tune profile`."""

from dataclasses import dataclass

from routetune.api import wording
from routetune.api.documents import Document

HEADINGS = ("ms", "Roofline", "Gap", "Bound by")
_TIMES = ("time_ms", "floor_ms", "gap_ms")
_MOST_LAYERS = 15
_LONGEST_NAME = 80


@dataclass(frozen=True)
class LayerRow:
    """One layer. Its bar's lengths are percentages of the slowest layer's time."""

    name: str
    figures: list[str]
    """One for each of `HEADINGS`."""
    time_share: float
    roofline_share: float


def summary(profile: Document) -> list[str]:
    """What the table of layers shows."""
    winner = profile["winner"]
    lines = [
        f"Its {wording.count(len(winner['layers']), 'layer')} take "
        f"{wording.figure(winner['total_ms'])} ms one by one under the profiler. The slowest "
        f"{_MOST_LAYERS} at most are shown."
    ]
    if winner["floor_ms"] is not None:
        lines.append(
            "A layer's roofline is the least time that the device's measured peaks allow. They "
            f"add up to {wording.figure(winner['floor_ms'])} ms."
        )
    return lines + list(profile["notes"])


def slowest(profile: Document) -> list[LayerRow]:
    """A row for each of the slowest layers."""
    layers = profile["winner"]["layers"]
    shown = sorted(layers, key=lambda layer: -layer["time_ms"])[:_MOST_LAYERS]
    scale = 100 / (max((layer["time_ms"] for layer in shown), default=0) or 1)
    return [
        LayerRow(
            layer["name"][:_LONGEST_NAME],
            [*(wording.figure(layer[key]) for key in _TIMES), layer["bound"] or "-"],
            round(scale * layer["time_ms"], 1),
            round(scale * min(layer["floor_ms"] or 0, layer["time_ms"]), 1),
        )
        for layer in shown
    ]
