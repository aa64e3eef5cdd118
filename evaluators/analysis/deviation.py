"""Measures how far any tensor is from its right value."""

import math

import numpy as np

from routetune.evaluators.analysis.findings import Deviation
from routetune.evaluators.gate import masks
from routetune.evaluators.gate.auto.loss import judge
from routetune.evaluators.gate.places import first_of, two_values
from routetune.evaluators.model.specs import show_shape
from routetune.evaluators.model.tensors import Array, Tensors

# Two neighbours in a ranking that change places.
_VALUES_IN_A_TIE = 2


def deviations(actual: Tensors, right: Tensors) -> dict[str, Deviation]:
    """Compare each of the right tensors with the actual one of its name."""
    return {name: deviation(actual.get(name), value) for name, value in right.items()}


def deviation(actual: Array | None, right: Array) -> Deviation:
    """The `auto` loss of floats, or the share of other values that differ."""
    if actual is None:
        return Deviation(math.inf, "it is missing")
    if actual.shape != right.shape:
        shapes = f"{show_shape(actual.shape)}, not {show_shape(right.shape)}"
        return Deviation(math.inf, f"it has the shape {shapes}")
    if not right.size:
        return Deviation(0.0)
    if right.dtype.kind != "f":
        wrong = np.asarray(actual != right)
        place = two_values(actual, right, first_of(wrong)) if wrong.any() else ""
        return Deviation(float(wrong.mean()), place, _VALUES_IN_A_TIE / right.size)
    lost = _lost(actual, right)
    if lost.any():
        return Deviation(math.inf, two_values(actual, right, first_of(lost)))
    found = judge(actual, right)
    return Deviation(math.inf if math.isnan(found.loss) else found.loss, found.place or "")


def _lost(actual: Array, right: Array) -> Array:
    """Where a finite value has become NaN or infinite. A mask may be any large negative number."""
    lost = np.asarray(np.isfinite(right) & ~np.isfinite(actual))
    if lost.any() and (masked := masks.find(right)) is not None:
        return np.asarray(lost & ~(masked & (actual < masks.CEILING)))
    return lost
