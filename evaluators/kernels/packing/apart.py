"""Tells whether a node keeps the rows of a batch apart, and the tokens of a row."""

import math

import onnx_ir as ir

from routetune.evaluators.kernels.packing.probes import Dim, Probes
from routetune.evaluators.model import graph
from routetune.evaluators.model.graph import attribute

_ONE_BY_ONE = (
    *graph.ELEMENTWISE,
    *("Abs", "Cast", "Clip", "Exp", "Identity", "LeakyRelu", "Log", "Max", "Min", "Softplus"),
    *("Where", "Transpose", "Expand", "QuantizeLinear", "DequantizeLinear"),
)
_DEFAULT_AXES = {"Softmax": -1, "LogSoftmax": -1, "LpNormalization": -1, "Split": 0, "Concat": 0}


def keeps_apart(node: ir.Node, probes: Probes) -> bool:
    """If so, it computes the same of all the batch's tokens in one row."""
    given = [probes.dims(value) for value in data_inputs(node)]
    results = list(map(probes.dims, node.outputs))
    kinds = {_kind(dims) for dims in (*given, *results)} - {""}
    if len(kinds) > 1 or "pairs" in kinds:
        return False
    if graph.is_op(node, *graph.RESHAPES):
        return _before_open_axis(given[0]) == _before_open_axis(results[0])
    axes = _mixed_axes(node, given)
    return axes is not None and not any(given[0][axis].is_open for axis in axes)


def data_inputs(node: ir.Node) -> list[ir.Value]:
    """Its inputs, without one that is only a shape."""
    given = node.inputs[:1] if graph.is_op(node, *graph.RESHAPES, "Expand") else node.inputs
    return [value for value in given if value is not None]


def named_axes(node: ir.Node) -> list[int] | None:
    """Those of a reduction or a Slice. None if it leaves them out, or computes them."""
    as_input = graph.constant(graph.operand(node, 3 if node.op_type == "Slice" else 1))
    return list(attribute(node, "axes", ()) if as_input is None else as_input.tolist()) or None


def _kind(dims: list[Dim]) -> str:
    tokens, rows = sum(dim.by_tokens for dim in dims), sum(dim.by_rows for dim in dims)
    return "pairs" if max(tokens, rows) > 1 else "tokens" if tokens else "rows" if rows else ""


def _before_open_axis(dims: list[Dim]) -> int:
    """A reshape that keeps this number leaves each element with its token, or with its row."""
    last = max((axis for axis, dim in enumerate(dims) if dim.is_open), default=0)
    axis = next((axis for axis, dim in enumerate(dims) if dim.by_tokens), last)
    return math.prod(dim.size for dim in dims[:axis])


def _mixed_axes(node: ir.Node, given: list[list[Dim]]) -> list[int] | None:
    """Those of its first input, along which an element reads others. None if that is not known."""
    has_one_open_input = not any(map(_kind, given[1:]))
    if graph.is_op(node, *_ONE_BY_ONE) or (graph.is_op(node, "Gather") and not _kind(given[0])):
        return []
    if graph.is_op(node, *_DEFAULT_AXES):
        return [attribute(node, "axis", _DEFAULT_AXES[node.op_type])]
    if node.domain or not has_one_open_input:
        return None
    if node.op_type in ("MatMul", "Gemm"):
        return None if attribute(node, "transA") else [-1]
    if node.op_type in ("LayerNormalization", "RMSNormalization"):
        return list(range(len(given[0]))[attribute(node, "axis", -1) :])
    if node.op_type == "Gather":
        return [attribute(node, "axis", 0)]
    return named_axes(node) if node.op_type.startswith(("Reduce", "Slice")) else None
