"""Runs a MatMul over an image or a sequence, and the elementwise steps after it, on plain rows.

A product with a weight treats every leading dimension alike, so they can be merged into one.
Compilers fuse a bias and an activation into a two-dimensional product more readily.
"""

import onnx_ir as ir

from routetune.evaluators.model import graph
from routetune.evaluators.passes.base import Pattern
from routetune.evaluators.passes.traits import Prior


def _has_weight(node: ir.Node) -> bool:
    weight = graph.weights(node.inputs[1]) if graph.is_op(node, "MatMul") else None
    return weight is not None and weight.ndim == 2


def _match(node: ir.Node) -> tuple[list[ir.Node], list[int]] | None:
    """A run of nodes that act on rows, and the dimensions that index those rows."""
    leading = graph.sizes(node.inputs[0])[:-1] if _has_weight(node) else []
    if len(leading) < 2 or leading.count(None) > 1 or 0 in leading or node.graph is None:
        return None
    region = {node: None}
    for later in node.graph:
        if region.keys().isdisjoint(later.predecessors()):  # Reading every weight would be slow.
            continue
        varying = [v for v in later.inputs if v and not _is_row_constant(v)]
        if _has_weight(later):
            varying = varying[:1]
        elif not graph.is_op(later, *graph.ELEMENTWISE):
            continue
        if varying and all(value.producer() in region for value in varying):
            region[later] = None
    if not all(any(graph.sizes(each.outputs[0])[-1:]) for each in region):
        return None
    return list(region), [size or -1 for size in leading]


def _is_row_constant(value: ir.Value) -> bool:
    return graph.constant(value) is not None and graph.rank(value) in (0, 1)


def _replace(match: tuple[list[ir.Node], list[int]]) -> None:
    nodes, leading = match
    first, inside = nodes[0], set(nodes)
    depth = graph.sizes(first.inputs[1])[0] or 0
    first.replace_input_with(0, graph.Writer(first, "rows").reshape(first.inputs[0], -1, depth))
    for node in nodes:
        old, writer = node.outputs[0], graph.Writer(node, "flat")
        flat = writer.op(node.op_type, *node.inputs, **node.attributes)
        for user, slot in list(old.uses()):
            if user in inside:
                user.replace_input_with(slot, flat)
        writer.replace(old, writer.reshape(flat, *leading, graph.sizes(old)[-1] or 0))


PASS = Pattern(
    name="flatten_matmul",
    help="Run MatMuls and their activations on two-dimensional rows",
    order=460,
    gpu=Prior.ON_REQUEST,
    cpu=Prior.ON_REQUEST,
    match=_match,
    replace=_replace,
    needs_sizes=True,
    forwards=True,
)
