"""What each channel of a layer's input or output holds on the calibration samples."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import onnx_ir as ir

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
    probed, places = ranges.with_probes(model, layouts)
    for (writer, value), layout in zip(places, layouts.values(), strict=True):
        flat, axes = writer.reshape(value, *layout), writer.integers(0, 2)
        probed.graph.outputs.extend(writer.op(kind, flat, axes, keepdims=0) for kind in _REDUCTIONS)
    runs = [list(run.values()) for run in ranges.runs(probed, samples, plugins)]
    stacked = iter([np.stack(column) for column in zip(*runs, strict=True)])
    return {str(value.name): Channels(*(next(stacked) for _ in _REDUCTIONS)) for value in layouts}
