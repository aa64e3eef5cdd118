"""The geometry of the report's pictures. The template draws it."""

import math
import statistics
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from routetune.report import text
from routetune.report.evidence import Evidence

WIDTH, LEFT, RIGHT = 880, 70, 860
_BINS = 70
_LEAST_LOSS = 1e-8


@dataclass(frozen=True)
class Scale:
    """A logarithmic scale, from values to pixels."""

    low: float
    high: float
    start: float
    end: float

    @classmethod
    def over(cls, values: Sequence[float], start: float, end: float) -> "Scale":
        margin = max(1.02, (max(values) / min(values)) ** 0.06)
        return cls(min(values) / margin, max(values) * margin, start, end)

    def __call__(self, value: float) -> float:
        share = math.log(value / self.low) / math.log(self.high / self.low)
        return round(self.start + share * (self.end - self.start), 1)

    @property
    def ticks(self) -> list[tuple[float, str]]:
        """Round numbers: evenly spaced over a short range, and by decades over a long one."""
        if self.high < 5 * self.low:
            rough = (self.high - self.low) / 8
            step = _rounded(rough, 10 * rough, (1, 2, 5))[0]
            values = [
                step * n for n in range(math.ceil(self.low / step), int(self.high / step) + 1)
            ]
        else:
            values = _rounded(
                self.low, self.high, (1,) if self.high > 1e3 * self.low else (1, 2, 5)
            )
        return [(self(value), f"{value:.4g}") for value in values[:: len(values) // 11 + 1]]


def _rounded(low: float, high: float, digits: Sequence[int]) -> list[float]:
    powers = range(math.floor(math.log10(low)), math.ceil(math.log10(high)) + 1)
    return [v for power in powers for digit in digits if low <= (v := digit * 10.0**power) <= high]


def speed_against_loss(evidence: Evidence) -> dict[str, Any] | None:
    """A point for each timed trial, and a line for each threshold."""
    sweep = evidence.sweep
    timed = [t for t in sweep["trials"] if t["latency_ms"] and t["loss"] is not None]
    if not timed:
        return None
    gates = sorted({check["threshold"] for check in sweep["gate"]["checks"]})
    if evidence.has_score:
        gates = [max(sweep["gate"]["threshold"], _LEAST_LOSS)]
    losses = [max(trial["loss"], _LEAST_LOSS) for trial in timed]
    across = Scale.over([trial["latency_ms"]["median"] for trial in timed], LEFT, RIGHT)
    up = Scale.over([*losses, *gates, *(2 * gate for gate in gates)], 272, 15)
    points = []
    for trial, loss in zip(timed, losses, strict=True):
        is_winner = trial["id"] == sweep["winner"]
        label = "default" if trial["id"] == sweep["baseline"] else ""
        points.append(
            {
                "x": across(trial["latency_ms"]["median"]),
                "y": up(loss),
                "kind": "winner" if is_winner else trial["status"],
                "label": "winner" if is_winner else label,
                "title": f"#{trial['id']} {text.route(trial['route'])}",
            }
        )
    return {
        "across": across.ticks,
        "up": up.ticks,
        "gates": [(up(gate), f"{gate:g}") for gate in gates],
        "points": sorted(points, key=lambda point: bool(point["label"])),
    }


def distributions(evidence: Evidence) -> dict[str, Any] | None:
    """A histogram of each finalist's calls. The slowest 1% lies off the scale."""
    shown = {id: sorted(ms)[: math.ceil(0.99 * len(ms))] for id, ms in evidence.samples.items()}
    if not shown:
        return None
    across = Scale.over([ms for each in shown.values() for ms in (each[0], each[-1])], LEFT, RIGHT)
    routes, width = {t["id"]: t["route"] for t in evidence.sweep["trials"]}, (RIGHT - LEFT) / _BINS
    rows = []
    for id, latencies in shown.items():
        counts = Counter(int((across(ms) - LEFT) / width) for ms in latencies)
        tallest = max(counts.values())
        rows.append(
            {
                "label": f"#{id} {text.route(routes[id])}",
                "kind": "winner" if id == evidence.sweep["winner"] else "eligible",
                "median": across(statistics.median(evidence.samples[id])),
                "bars": [(LEFT + b * width, max(1, 40 * n / tallest)) for b, n in counts.items()],
            }
        )
    return {"across": across.ticks, "rows": rows, "bar": width - 1}
