"""The document of `tune profile`, for people."""

from routetune.api import wording
from routetune.cli.sweep_view import CommandLine, Document
from routetune.cli.terminal import Row, line, table
from routetune.evaluators.errors import some

_LAYERS_SHOWN = 15
_NODES_SHOWN = 3
_HEADINGS = (">ms", ">Share", ">Roofline", ">Gap", "Bound by", "Layer", "ONNX nodes")
# Timed one by one, the layers of a TensorRT engine were measured to take 1.2 to 3 times as long.
_OVERHEAD_WORTH_A_NOTE = 1.2


def breakdown(document: Document, command_line: CommandLine) -> None:
    """Print the slowest layers of the winner and the default route, each with its roofline."""
    _side("Winner", document["winner"])
    if document["winner"]["route"] and document["default"]:
        _side("Default", document["default"])
    if peaks := document["peaks"]:
        rates = [f"{kind} {_rate(n, 'FLOP')}" for kind, n in peaks["operations_per_s"].items()]
        copies = [copy["bytes_per_s"] for copy in peaks["copies"]]
        rates.append(f"memory {_rate(copies[-1], 'B')} (cached, up to {_rate(max(copies), 'B')})")
        line(f"This device's measured peaks: {', '.join(rates)}")
    for note in document["notes"]:
        line(f"Note: {note}", "yellow")
    line("The layers are those of a rebuild with profiling on, not of the kept engine.", "dim")
    line(f"The slowest {_LAYERS_SHOWN} at most are shown. --json has every layer, in order.", "dim")


def _side(title: str, side: Document) -> None:
    layers = sorted(side["layers"], key=lambda layer: -layer["time_ms"])
    total_ms, whole_ms, roofline_ms = side["total_ms"], side["latency_ms"], side["floor_ms"]
    line(
        f"{title} ({wording.brief_route(side['route'])}): {wording.count(len(layers), 'layer')}, "
        f"{wording.figure(total_ms)} ms one by one, {wording.figure(whole_ms)} ms as a whole",
        "bold",
    )
    if roofline_ms is not None:
        line(f"Their rooflines add up to {wording.figure(roofline_ms)} ms.")
    if total_ms > _OVERHEAD_WORTH_A_NOTE * whole_ms:
        extra_ms = (total_ms - whole_ms) / len(layers)
        line(f"Timed alone, a layer took {extra_ms:.2g} ms more on average. Gaps include that.")
    table(_HEADINGS, (_layer(each, total_ms) for each in layers[:_LAYERS_SHOWN]))
    line()


def _layer(layer: Document, total_ms: float) -> Row:
    share = layer["time_ms"] / total_ms if total_ms else 0
    return [
        wording.figure(layer["time_ms"]),
        f"{share:.1%}",
        wording.figure(layer["floor_ms"]),
        wording.figure(layer["gap_ms"]),
        layer["bound"] or "-",
        layer["name"][:48],
        some(layer["nodes"], _NODES_SHOWN),
    ], ""


def _rate(per_s: float, unit: str) -> str:
    if per_s >= 1e12:
        return f"{wording.figure(per_s / 1e12)} T{unit}/s"
    return f"{wording.figure(per_s / 1e9)} G{unit}/s"
