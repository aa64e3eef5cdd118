"""Reads the operators that only move elements as views of their input."""

from collections.abc import Callable
from itertools import accumulate

import onnx_ir as ir

from routetune.evaluators.kernels.views import View
from routetune.evaluators.model import graph
from routetune.evaluators.model.graph import fixed_shape

_RESHAPES = (*graph.RESHAPES, "Identity")
OPERATORS = (*_RESHAPES, "Transpose", "Expand", "Split", "Slice", "Gather")


def whole(value: ir.Value) -> View | None:
    """The value as a buffer of its own. None unless its shape and its type are known."""
    shape = fixed_shape(value)
    if not shape or value.dtype is None:
        return None
    return View.dense(str(value.name), value.dtype.numpy().name, shape)


def aliased(source: View, value: ir.Value) -> View | None:
    """The value as a view, given one of its node's first input. None if that needs a copy."""
    node, shape = value.producer(), fixed_shape(value)
    assert node is not None
    if node.op_type in _RESHAPES:
        return source.reshaped(shape)
    if node.op_type == "Expand":
        return source.broadcast(shape)
    if node.op_type == "Transpose":
        return source.transposed(*graph.permutation(node) or reversed(range(len(shape))))
    return _PARTS[node.op_type](source, node, value)


def _split(source: View, node: ir.Node, value: ir.Value) -> View | None:
    axis, shapes = graph.attribute(node, "axis", 0), list(map(fixed_shape, node.outputs))
    if not all(shapes):
        return None
    index = node.outputs.index(value)
    starts = [0, *accumulate(shape[axis] for shape in shapes)]
    return source.narrowed(axis, starts[index], shapes[index][axis])


def _slice(source: View, node: ir.Node, value: ir.Value) -> View | None:
    given = [graph.operand(node, slot) for slot in range(1, 5)]
    starts, ends, axes, steps = arrays = list(map(graph.constant, given))
    is_known = all(v is None or array is not None for v, array in zip(given, arrays, strict=True))
    if not is_known or starts is None or ends is None or (steps is not None and any(steps < 1)):
        return None
    for number, (start, end) in enumerate(zip(starts, ends, strict=True)):
        axis = number if axes is None else int(axes[number])
        step = 1 if steps is None else int(steps[number])
        kept = range(source.shape[axis])[int(start) : int(end) : step]
        source = source.narrowed(axis, kept.start, len(kept), step)
    return source


def _gather(source: View, node: ir.Node, value: ir.Value) -> View | None:
    """Of one index, as in `qkv[0]`."""
    axis, index = graph.attribute(node, "axis", 0), graph.scalar(node.inputs[1])
    if index is None:
        return None
    return source.narrowed(axis, int(index) % source.shape[axis], 1).reshaped(fixed_shape(value))


_PARTS: dict[str, Callable[[View, ir.Node, ir.Value], View | None]] = {
    "Split": _split,
    "Slice": _slice,
    "Gather": _gather,
}
