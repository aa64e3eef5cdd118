"""Losses between an output and its reference, in float64."""

import math
from dataclasses import dataclass

import numpy as np

from routetune.evaluators import usercode
from routetune.evaluators.gate import rankings
from routetune.evaluators.gate.auto.loss import judge
from routetune.evaluators.model.tensors import Array

AUTO = "auto"
_RANKINGS = ("top1", "topk", "kl", "greedy")
# Sums are gathered a piece at a time, so that a large output needs no float64 copy.
_PIECE = 1 << 16


@dataclass(frozen=True)
class Metric:
    """A way to turn an output and its reference into one loss, with its parameters."""

    name: str = "rel"
    """A built-in metric, or `module:function`."""
    atol: float = 1e-5
    rtol: float = 1e-5
    top_k: int = 5
    class_axis: int | None = None

    @property
    def label(self) -> str:
        """Its name as users see it."""
        return "top1" if self.name == "greedy" else self.name.rpartition(":")[2]

    @property
    def ignores_masks(self) -> bool:
        """Whether it is all the same to it by which constant a class is ruled out."""
        return self.name == AUTO or self.name in _RANKINGS

    def loss(self, actual: Array, reference: Array) -> float:
        """The loss between arrays of one shape. It may be infinite, but is never NaN."""
        if not reference.size:
            return 0.0
        with np.errstate(all="ignore"):
            if ":" in self.name:
                with usercode.blamed(self.name):
                    loss = float(usercode.load(self.name)(actual.copy(), reference.copy()))
            elif self.name == "mismatch":
                loss = np.count_nonzero(actual != reference) / reference.size
            elif self.name == AUTO:
                loss = judge(actual, reference).loss
            elif self.name in _RANKINGS:
                loss = rankings.loss(self.name, actual, reference, self.top_k, self.class_axis)
            else:
                loss = self._distance(actual.reshape(-1), reference.reshape(-1))
        return math.inf if math.isnan(loss) else loss

    def _distance(self, actual: Array, reference: Array) -> float:
        """Over the elements that are finite in the reference."""
        finite = np.isfinite(reference)
        if not finite.all():
            actual, reference = actual[finite], reference[finite]
        if not reference.size:
            return 0.0
        scale = _scale(reference) if self.name in ("rel", "cos") else 1.0
        pieces = (slice(start, start + _PIECE) for start in range(0, reference.size, _PIECE))
        parts = np.array([self._parts(actual[p], reference[p], scale) for p in pieces])
        return self._total(parts, reference.size)

    def _parts(self, actual: Array, reference: Array, scale: float) -> list[float]:
        a, r = actual.astype(np.float64), reference.astype(np.float64)
        if scale != 1.0:
            a, r = a / scale, r / scale
        if self.name == "cos":
            return [float(a @ r), float(a @ a), float(r @ r)]
        error = a - r
        if self.name in ("rel", "l2"):
            return [float(error @ error), float(r @ r)]
        error = np.abs(error)
        if self.name == "l0":
            return [float(np.count_nonzero(error > self.atol + self.rtol * np.abs(r)))]
        return [float(error.max() if self.name == "lInf" else error.sum())]

    def _total(self, parts: Array, count: int) -> float:
        if self.name == "lInf":
            return float(parts.max())
        sums = parts.sum(axis=0)
        if self.name == "rel":
            return float(np.sqrt(sums[0] / sums[1])) if sums[0] else 0.0
        if self.name == "cos":
            if not sums[1] or not sums[2]:
                return float(sums[1] != sums[2])
            return float(np.maximum(0, 1 - sums[0] / np.sqrt(sums[1]) / np.sqrt(sums[2])))
        return float(sums[0] / count)


def _scale(reference: Array) -> float:
    """Squares of float64 values can overflow or vanish. Those of narrower types cannot."""
    return (float(np.abs(reference).max()) or 1.0) if reference.dtype == np.float64 else 1.0
