"""Where only one row of a result is used, as with a class token, computes only that row.

Elementwise operators, norms over later axes and products with a weight treat each row alone, so
taking the row before them gives what taking it after them did.
"""

from dataclasses import dataclass

import onnx_ir as ir

from routetune.evaluators.rewrites import graph
from routetune.evaluators.rewrites.base import Pattern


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
    shape = graph.sizes(node.inputs[0]) if index is not None and index.size == 1 else []
    if index is None or not shape or node.graph is None:
        return None
    axis = graph.attribute(node, "axis", 0) % len(shape) - len(shape)
    rows = shape[axis]
    if not rows or rows == 1 or axis == -1:
        return None
    region = {node: None}
    for earlier in reversed(node.graph):
        output = earlier.outputs[0]
        feeds_only_region = output.uses() and all(user in region for user in output.consumers())
        has_rows = graph.sizes(output)[axis:][:1] == [rows] and len(graph.sizes(output)) >= -axis
        if feeds_only_region and has_rows and _keeps_rows_apart(earlier, axis):
            region[earlier] = None
    nodes = list(region)[1:]
    worthwhile = any(each.op_type == "MatMul" for each in nodes)
    return _Match(node, axis, int(index.item()) % rows, nodes) if worthwhile else None


def _keeps_rows_apart(node: ir.Node, axis: int) -> bool:
    if len(node.outputs) > 1 or node.outputs[0].is_graph_output():
        return False
    shapes = [value.shape if value else None for value in node.inputs]
    if any(s is None or (len(s) >= -axis and not isinstance(s[axis], int)) for s in shapes):
        return False
    if graph.is_op(node, "MatMul"):
        return graph.rank(node.inputs[1]) == 2 and graph.weights(node.inputs[1]) is not None
    if graph.is_op(node, "LayerNormalization", "RMSNormalization"):
        rank = len(graph.sizes(node.outputs[0]))
        return bool(graph.attribute(node, "axis", -1) % rank - rank > axis)
    if graph.is_op(node, "ReduceMean"):
        return min(graph.reduced_axes(node) or [axis]) > axis
    return graph.is_op(node, *graph.ELEMENTWISE)


def _replace(match: _Match) -> None:
    axis, inside = match.axis, set(match.nodes)
    for node in match.nodes:
        writer = graph.Writer(node, "row")
        for slot, value in enumerate(node.inputs[:1] if node.op_type == "MatMul" else node.inputs):
            shape = graph.sizes(value)
            if (
                value
                and value.producer() not in inside
                and len(shape) >= -axis
                and shape[axis] != 1
            ):
                node.replace_input_with(slot, writer.slice(value, axis, match.row, match.row + 1))
    for node in match.nodes:
        node.outputs[0].shape = None
    index = graph.constant(match.gather.inputs[1])
    assert index is not None
    match.gather.replace_input_with(1, graph.Writer(match.gather, "row").constant(index * 0))


REWRITE = Pattern(
    name="early_slice",
    help="Compute only the row that is used, such as a class token",
    match=_match,
    replace=_replace,
    needs_sizes=True,
)
