"""Rounds weights to 8 bits for a CPU, so that every processor gives the same answers.

Without VNNI, x86 multiplies uint8 by int8 and adds each two neighbouring products in 16 bits. That
overflows if two neighbouring weights add up to more than 128. Holding all weights to 7 bits
prevents it. Holding only the sums of neighbours does too, and wins back about half a bit.
"""

import numpy as np

from routetune.evaluators.model import graph
from routetune.evaluators.model.tensors import Array
from routetune.evaluators.passes.affine import Linear

# A smaller scale would vanish in fp16.
SMALLEST_SCALE = 2.0**-24
_LARGEST_8_BIT = 127.0
_LARGEST_PAIR = 128


def scales(weight: Array, axis: int) -> Array:
    """One for each output channel, which `axis` counts."""
    rows = _rows(weight, axis)
    peaks = np.abs(rows).max(1)
    # Rounding two weights adds at most 1 to their sum.
    return np.asarray(np.maximum(np.maximum(peaks, _pairs(rows)) / _LARGEST_8_BIT, SMALLEST_SCALE))


def along(scale: Array, weight: Array, axis: int) -> Array:
    """The scales, shaped to divide the weight by."""
    return scale.reshape([-1 if each == axis else 1 for each in range(weight.ndim)])


def by_input_channel(layer: Linear, weight: Array) -> Array:
    """An array like its weight, as [groups, a group's outputs, a group's inputs, taps]."""
    weight = np.moveaxis(weight, layer.weight_axis, 0)
    groups = graph.attribute(layer.node, "group", 1)
    return weight.reshape(groups, len(weight) // groups, weight.shape[1], -1)


def can_overflow(stored: Array, axis: int) -> bool:
    """Whether these int8 weights are too large for a processor without VNNI."""
    return bool((_pairs(_rows(stored.astype(np.int16), axis)) > _LARGEST_PAIR).any())


def places(filters: Array) -> Array:
    """For each of a filter's weights, its place in the order in which the kernels read them."""
    numbers = np.arange(filters[0].size).reshape(1, *filters.shape[1:])
    return np.argsort(_rows(numbers, 0)[0])


def held_between(stored: Array, before: Array, after: Array) -> Array:
    """The nearest int8 weights that cannot overflow beside these neighbours."""
    least = np.maximum(-_LARGEST_PAIR - np.minimum(before, after), -_LARGEST_8_BIT)
    most = np.minimum(_LARGEST_PAIR - np.maximum(before, after), _LARGEST_8_BIT)
    return np.asarray(np.minimum(np.maximum(stored, least), most))


def _rows(weight: Array, axis: int) -> Array:
    """Each output's weights as the kernels read them: a filter's input channels go last."""
    rows = np.moveaxis(weight, axis, 0)
    return (np.moveaxis(rows, 1, -1) if axis == 0 else rows).reshape(len(rows), -1)


def _pairs(rows: Array) -> Array:
    return np.asarray(np.abs(rows[:, 1:] + rows[:, :-1]).max(1, initial=0))
