"""Where only one row of a result is used, as with a class token, computes only that row.

Elementwise operators, norms over later axes and products with a weight treat each row alone, so
taking the row before them gives what taking it after them did.
"""

from dataclasses import dataclass

import onnx_ir as ir

from routetune.evaluators.model import graph, symbols
from routetune.evaluators.passes.base import Pattern
from routetune.evaluators.passes.traits import Prior


@dataclass(frozen=True)
class _Match:
    """A Gather of one row, and the nodes before it that treat each row apart."""

    gather: ir.Node
    axis: int
    """Counted from the end, so that it holds for operands of lower rank too."""
    row: int
    nodes: list[ir.Node]


def _match(node: ir.Node) -> _Match | None:
    index = graph.constant(node.inputs[1]) if graph.is_op(node, "Gather") else None
    shape = symbols.dims(node.inputs[0]) if index is not None and index.size == 1 else []
    if index is None or not shape or node.graph is None:
        return None
    axis = graph.attribute(node, "axis", 0) % len(shape) - len(shape)
    rows, row = shape[axis], int(index.item())
    # Of an open number of rows, only the first is also in an operand that is broadcast.
    if not rows or rows == 1 or axis == -1 or (isinstance(rows, str) and row):
        return None
    region = {node: None}
    for earlier in reversed(node.graph):
        output = earlier.outputs[0]
        feeds_only_region = output.uses() and all(user in region for user in output.consumers())
        has_rows = symbols.dims(output)[axis:][:1] == [rows] and len(symbols.dims(output)) >= -axis
        if feeds_only_region and has_rows and _keeps_rows_apart(earlier, axis, rows):
            region[earlier] = None
    nodes = list(region)[1:]
    worthwhile = any(each.op_type == "MatMul" for each in nodes)
    row = row % rows if isinstance(rows, int) else row
    return _Match(node, axis, row, nodes) if worthwhile else None


def _keeps_rows_apart(node: ir.Node, axis: int, rows: int | str) -> bool:
    if len(node.outputs) > 1 or node.outputs[0].is_graph_output():
        return False
    if not all(_is_known_along(value, axis, rows) for value in node.inputs):
        return False
    if graph.is_op(node, "MatMul"):
        return graph.rank(node.inputs[1]) == 2 and graph.weights(node.inputs[1]) is not None
    if graph.is_op(node, "LayerNormalization", "RMSNormalization"):
        rank = len(symbols.dims(node.outputs[0]))
        return bool(graph.attribute(node, "axis", -1) % rank - rank > axis)
    if graph.is_op(node, "ReduceMean"):
        return min(graph.reduced_axes(node) or [axis]) > axis
    return graph.is_op(node, *graph.ELEMENTWISE)


def _is_known_along(value: graph.Value, axis: int, rows: int | str) -> bool:
    dims = symbols.dims(value)
    if not dims:
        return graph.rank(value) == 0
    return len(dims) < -axis or dims[axis] == rows or isinstance(dims[axis], int)


def _replace(match: _Match) -> None:
    axis, inside = match.axis, set(match.nodes)
    for node in match.nodes:
        writer = graph.Writer(node, "row")
        for slot, value in enumerate(node.inputs[:1] if node.op_type == "MatMul" else node.inputs):
            shape = symbols.dims(value)
            has_rows = len(shape) >= -axis and shape[axis] != 1
            if value and has_rows and value.producer() not in inside:
                node.replace_input_with(slot, writer.slice(value, axis, match.row, match.row + 1))
    for node in match.nodes:
        node.outputs[0].shape = None
    index = graph.constant(match.gather.inputs[1])
    assert index is not None
    match.gather.replace_input_with(1, graph.Writer(match.gather, "row").constant(index * 0))


PASS = Pattern(
    name="early_slice",
    help="Compute only the row that is used, such as a class token",
    order=210,
    gpu=Prior.LIKELY,
    cpu=Prior.LIKELY,
    match=_match,
    replace=_replace,
    needs_sizes=True,
    needs_symbols=True,
)
