"""Says along which axes a node's operands may be cut, so that it computes each part by itself."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import onnx_ir as ir

from routetune.evaluators.model import graph

Axes = Sequence[int | None]
"""For each operand, the axis that it is cut along, or None where every part reads all of it."""


_BROADCASTING = (
    *graph.ELEMENTWISE,
    *("Abs", "And", "Cast", "Ceil", "Clip", "Cos", "Elu", "Equal", "Exp", "Floor", "Greater"),
    *("GreaterOrEqual", "HardSigmoid", "HardSwish", "Identity", "IsNaN", "LeakyRelu", "Less"),
    *("LessOrEqual", "Log", "Max", "Min", "Mish", "Not", "Or", "PRelu", "Selu", "Sin"),
    *("Softplus", "Sum", "Swish", "Where"),
)
_OF_EACH_SAMPLE = (
    *("Conv", "ConvTranspose", "AveragePool", "MaxPool", "GlobalAveragePool", "GlobalMaxPool"),
    *("BatchNormalization", "InstanceNormalization", "GroupNormalization", "LRN"),
    *("DepthToSpace", "SpaceToDepth"),
)
_REDUCTIONS = ("ReduceMean", "ReduceSum", "ReduceMax", "ReduceMin", "ReduceL2")


@dataclass(frozen=True)
class Cut:
    """How a node is cut. All of its results are cut along one axis."""

    operands: Axes
    result: int


def follow(node: ir.Node, slot: int, axis: int) -> Cut | None:
    """The node's cut if this operand is cut along this axis. None if it then needs all of it."""
    values = [value for value in (*node.inputs, *node.outputs) if value is not None]
    if node.domain or any(v.shape is None or None in graph.sizes(v) for v in values):
        return None
    if len(node.outputs) > 1 and node.op_type != "Split":
        return None
    if rule := _OF_ANY_OPERAND.get(node.op_type):
        return rule(node, slot, axis)
    of_the_first = _OF_THE_FIRST_OPERAND.get(node.op_type)
    result = of_the_first(node, axis) if of_the_first and slot == 0 else None
    return None if result is None else _only(node, 0, axis, result)


def shape(value: graph.Value) -> list[int]:
    """The dimensions of a value that has no open one."""
    return [size or 0 for size in graph.sizes(value)]


def _only(node: ir.Node, slot: int, axis: int, result: int) -> Cut:
    return Cut([axis if each == slot else None for each in range(len(node.inputs))], result)


def _aligned(value: graph.Value, from_the_end: int) -> int | None:
    """An operand's axis, counted from its end, unless it is broadcast there."""
    sizes = shape(value)
    axis = len(sizes) - from_the_end
    return axis if axis >= 0 and sizes[axis] > 1 else None


def _broadcasting(node: ir.Node, slot: int, axis: int) -> Cut:
    from_the_end = len(shape(node.inputs[slot])) - axis
    operands = [_aligned(value, from_the_end) for value in node.inputs]
    return Cut(operands, len(shape(node.outputs[0])) - from_the_end)


def _matmul(node: ir.Node, slot: int, axis: int) -> Cut | None:
    if min(len(shape(value)) for value in node.inputs) < 2:
        return None
    from_the_end = len(shape(node.inputs[slot])) - axis
    if from_the_end > 2:
        return _broadcasting(node, slot, axis)
    is_of_rows = (slot, from_the_end) == (0, 2)
    return _only(node, 0, axis, len(shape(node.outputs[0])) - 2) if is_of_rows else None


def _gemm(node: ir.Node, slot: int, axis: int) -> Cut | None:
    if slot or axis != graph.attribute(node, "transA", 0):
        return None
    return Cut([axis, None, *(_aligned(bias, 2) for bias in node.inputs[2:])], 0)


def _attention(node: ir.Node, slot: int, axis: int) -> Cut | None:
    """Without a cache. The mask is broadcast against [batch, heads, queries, keys]."""
    if slot > 2 or axis or len(node.inputs) > 4:
        return None
    return Cut([0, 0, 0, *(_aligned(mask, 4) for mask in node.inputs[3:])], 0)


def _concat(node: ir.Node, slot: int, axis: int) -> Cut | None:
    return None if axis == _own_axis(node, 0) else Cut([axis] * len(node.inputs), axis)


def _gather(node: ir.Node, slot: int, axis: int) -> Cut | None:
    looked_up = _own_axis(node, 0)
    if slot == 1:
        return _only(node, 1, axis, looked_up + axis)
    if axis == looked_up:
        return None
    moved_by = len(shape(node.inputs[1])) - 1 if axis > looked_up else 0
    return _only(node, 0, axis, axis + moved_by)


def _own_axis(node: ir.Node, default: int) -> int:
    return int(graph.attribute(node, "axis", default)) % len(shape(node.inputs[0]))


def _listed_axes(node: ir.Node, slot: int) -> list[int] | None:
    """The axes that a node is given. None if it is given none, or computes them."""
    given = graph.constant(graph.operand(node, slot))
    axes = graph.attribute(node, "axes") if given is None else given.tolist()
    return [axis % len(shape(node.inputs[0])) for axis in axes] if axes else None


def _reshape(node: ir.Node, axis: int) -> int | None:
    """The parts stay apart if the result has an axis with as many elements before it."""
    outer, after = math.prod(shape(node.inputs[0])[:axis]), shape(node.outputs[0])
    fitting = (n for n, size in enumerate(after) if size > 1 and math.prod(after[:n]) == outer)
    return next(fitting, None)


def _reduction(node: ir.Node, axis: int) -> int | None:
    reduced = _listed_axes(node, 1)
    if reduced is None or axis in reduced:
        return None
    if graph.attribute(node, "keepdims", 1):
        return axis
    return axis - sum(each < axis for each in reduced)


def _slice(node: ir.Node, axis: int) -> int | None:
    sliced = _listed_axes(node, 3)
    return axis if sliced and axis not in sliced else None


def _pad(node: ir.Node, axis: int) -> int | None:
    pads = graph.constant(graph.operand(node, 1))
    if pads is None or graph.operand(node, 3) is not None:
        return None
    return None if pads.reshape(2, -1)[:, axis].any() else axis


def _resize(node: ir.Node, axis: int) -> int | None:
    return axis if graph.resize_keeps_axis(node, axis) else None


def _expand(node: ir.Node, axis: int) -> int:
    return axis + len(shape(node.outputs[0])) - len(shape(node.inputs[0]))


def _norm(node: ir.Node, axis: int) -> int | None:
    from_the_end = len(shape(node.inputs[0])) - axis
    is_alike = all(_aligned(value, from_the_end) is None for value in node.inputs[1:])
    return axis if axis < _own_axis(node, -1) and is_alike else None


_OF_ANY_OPERAND: dict[str, Callable[[ir.Node, int, int], Cut | None]] = {
    **dict.fromkeys(_BROADCASTING, _broadcasting),
    "MatMul": _matmul,
    "Gemm": _gemm,
    "Attention": _attention,
    "Concat": _concat,
    "Gather": _gather,
}
# Each gives the result's axis. The other operands are weights or settings.
_OF_THE_FIRST_OPERAND: dict[str, Callable[[ir.Node, int], int | None]] = {
    **dict.fromkeys(_OF_EACH_SAMPLE, lambda node, axis: None if axis else 0),
    **dict.fromkeys(graph.RESHAPES, _reshape),
    **dict.fromkeys(_REDUCTIONS, _reduction),
    **dict.fromkeys(("LayerNormalization", "RMSNormalization"), _norm),
    **dict.fromkeys(
        ("Softmax", "LogSoftmax"), lambda node, axis: None if axis == _own_axis(node, -1) else axis
    ),
    "Split": lambda node, axis: None if axis == _own_axis(node, 0) else axis,
    "Transpose": lambda node, axis: list(
        graph.attribute(node, "perm", range(len(shape(node.inputs[0])))[::-1])
    ).index(axis),
    "Slice": _slice,
    "Pad": _pad,
    "Resize": _resize,
    "Expand": _expand,
}
