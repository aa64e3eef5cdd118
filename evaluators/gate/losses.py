"""Losses between an output and its reference, in float64."""

import math

import numpy as np

from routetune.evaluators.gate import rankings
from routetune.evaluators.gate.auto.loss import judge
from routetune.evaluators.gate.metrics import AUTO, MISMATCH, RANKINGS, Metric
from routetune.evaluators.model import usercode
from routetune.evaluators.model.tensors import Array

# Sums are gathered a piece at a time, so that a large output needs no float64 copy.
_PIECE = 1 << 16


def loss(metric: Metric, actual: Array, reference: Array) -> float:
    """The loss between arrays of one shape. It may be infinite, but is never NaN."""
    if not reference.size:
        return 0.0
    with np.errstate(all="ignore"):
        if ":" in metric.name:
            with usercode.blamed(metric.name):
                found = float(usercode.load(metric.name)(actual.copy(), reference.copy()))
        elif metric.name == MISMATCH:
            found = np.count_nonzero(actual != reference) / reference.size
        elif metric.name == AUTO:
            found = judge(actual, reference).loss
        elif metric.name in RANKINGS:
            found = rankings.loss(metric.name, actual, reference, metric.top_k, metric.class_axis)
        else:
            found = _distance(metric, actual.reshape(-1), reference.reshape(-1))
    return math.inf if math.isnan(found) else found


def _distance(metric: Metric, actual: Array, reference: Array) -> float:
    """Over the elements that are finite in the reference."""
    finite = np.isfinite(reference)
    if not finite.all():
        actual, reference = actual[finite], reference[finite]
    if not reference.size:
        return 0.0
    # Squares of float64 values can overflow or vanish. Those of narrower types cannot.
    is_scaled = metric.name in ("rel", "cos") and reference.dtype == np.float64
    scale = (float(np.abs(reference).max()) or 1.0) if is_scaled else 1.0
    pieces = (slice(start, start + _PIECE) for start in range(0, reference.size, _PIECE))
    parts = np.array([_parts(metric, actual[p], reference[p], scale) for p in pieces])
    return _total(metric, parts, reference.size)


def _parts(metric: Metric, actual: Array, reference: Array, scale: float) -> list[float]:
    a, r = actual.astype(np.float64) / scale, reference.astype(np.float64) / scale
    if metric.name == "cos":
        return [float(a @ r), float(a @ a), float(r @ r)]
    error = a - r
    if metric.name in ("rel", "l2"):
        return [float(error @ error), float(r @ r)]
    error = np.abs(error)
    if metric.name == "l0":
        return [float(np.count_nonzero(error > metric.atol + metric.rtol * np.abs(r)))]
    return [float(error.max() if metric.name == "lInf" else error.sum())]


def _total(metric: Metric, parts: Array, count: int) -> float:
    if metric.name == "lInf":
        return float(parts.max())
    sums = parts.sum(axis=0)
    if metric.name == "rel":
        return float(np.sqrt(sums[0] / sums[1])) if sums[0] else 0.0
    if metric.name == "cos":
        if not sums[1] or not sums[2]:
            return float(sums[1] != sums[2])
        return float(np.maximum(0, 1 - sums[0] / np.sqrt(sums[1]) / np.sqrt(sums[2])))
    return float(sums[0] / count)
