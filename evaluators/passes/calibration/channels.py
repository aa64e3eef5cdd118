"""What each channel of a layer's input or output holds on the calibration samples."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import onnx_ir as ir

from routetune.evaluators.model import graph
from routetune.evaluators.model.tensors import Array, Tensors
from routetune.evaluators.passes.calibration import ranges

_REDUCTIONS = ("ReduceMin", "ReduceMax", "ReduceMean")
_PERCENTILE = 99


@dataclass(frozen=True)
class Channels:
    """Each array has a row for each sample, and a column for each channel."""

    lows: Array
    highs: Array
    means: Array
    divisors: Array | float = 1.0
    """What each channel has been divided by since it was measured."""

    @property
    def peaks(self) -> Array:
        """Each channel's largest magnitude."""
        return np.asarray(np.maximum(self.highs.max(0), -self.lows.min(0)))

    @property
    def surprise(self) -> float:
        """The most by which one sample exceeds all the others in a channel. A new one may too."""
        sizes = np.sort(np.maximum(self.highs, -self.lows), axis=0)
        return float((sizes[-1] - sizes[-2]).max() if len(sizes) > 1 else sizes.max())

    def divided_by(self, factors: Array) -> "Channels":
        """As they are once each channel is divided by a positive factor."""
        lows, highs, means = (each / factors for each in (self.lows, self.highs, self.means))
        return Channels(lows, highs, means, self.divisors * factors)

    def range(self, calibration: str) -> tuple[float, float]:
        """The range to quantize, by one of `recipe.CALIBRATIONS`. What lies outside is clipped."""
        return -_top(-self.lows, calibration), _top(self.highs, calibration)


def _top(highs: Array, calibration: str) -> float:
    if calibration == "average":
        return float(highs.max(1).mean())
    return float(np.percentile(highs, _PERCENTILE) if calibration == "percentile" else highs.max())


def measure(
    model: ir.Model,
    layouts: Mapping[ir.Value, Sequence[int]],
    samples: Sequence[Tensors],
    plugins: Sequence[str],
) -> dict[str, Channels]:
    """Each value comes with the Reshape that puts its channels second of three axes."""
    probed = model.clone()
    by_name = ir.convenience.create_value_mapping(probed.graph)
    probes = []
    for number, (value, layout) in enumerate(layouts.items()):
        source = by_name[str(value.name)]
        # Before its first reader, so that the runtime can free each tensor at once.
        maker = source.producer()
        writer = graph.Writer(_after(maker, probed.graph), f"channels_{number}")
        flat = writer.reshape(source, *layout)
        for kind in _REDUCTIONS:
            probes.append(writer.op(kind, flat, writer.integers(0, 2), keepdims=0))
            probes[-1].dtype = ir.DataType.FLOAT
    probed.graph.outputs[:] = probes
    runs = [list(run.values()) for run in ranges.runs(probed, samples, plugins)]
    stacked = iter([np.stack(column) for column in zip(*runs, strict=True)])
    return {str(value.name): Channels(*(next(stacked) for _ in _REDUCTIONS)) for value in layouts}


def _after(node: ir.Node | None, nodes: ir.Graph) -> ir.Node:
    """A node to write probes before: a marker after this one, or at the very start."""
    marker = ir.node("Constant", [], {"value_int": 0})
    marker.name = f"{node.name if node else ''}/probe_{len(nodes)}"
    marker.outputs[0].name = marker.name
    if node is None:
        nodes.insert_before(nodes[0], marker)
    else:
        nodes.insert_after(node, marker)
    return marker
