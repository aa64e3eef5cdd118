"""Drops an attention mask that hides nothing, and a check for rows that no mask can empty.

Exporters write both even when the caller gave no mask, and either keeps attention from being
fused. Adding zeros changes nothing. Softmax gives NaN only for a row with no finite score, and a
product of finite values, under a constant mask that leaves each row a key, has no such row.
"""

import numpy as np
import onnx_ir as ir

from routetune.evaluators.model import graph
from routetune.evaluators.model.tensors import Array
from routetune.evaluators.passes.attention.softmax_guard import guarded_softmax
from routetune.evaluators.passes.base import Pattern
from routetune.evaluators.passes.traits import Prior


def _constant_mask(value: graph.Value) -> tuple[graph.Value, Array | None]:
    """The scores, and the constant that was added to them without changing their shape."""
    for scores, addend in graph.both_orders(graph.producer(value, "Add")):
        mask = graph.weights(graph.past(addend, "Expand"))
        shape = graph.sizes(scores)
        if mask is not None and shape and None not in shape[1:] and shape == graph.sizes(value):
            return scores, mask
    return value, None


def _is_product(value: graph.Value) -> bool:
    for source, factor in graph.both_orders(graph.producer(value, "Mul", "Div")):
        if graph.scalar(factor):
            value = source
    return graph.producer(value, "MatMul") is not None


def _match(node: ir.Node) -> tuple[ir.Node, graph.Value, list[ir.Node]] | None:
    """A Softmax, the scores without their idle mask, and the guards that can go."""
    if not graph.is_op(node, "Softmax"):
        return None
    scores, mask = _constant_mask(node.inputs[0])
    is_over_keys = graph.attribute(node, "axis", -1) in (-1, (graph.rank(scores) or 0) - 1)
    rows_have_keys = mask is None or np.isfinite(np.atleast_1d(mask).max(axis=-1)).all()
    guards = []
    if is_over_keys and rows_have_keys and _is_product(scores):
        guards = [user for user in node.outputs[0].consumers() if guarded_softmax(user) is node]
    if mask is not None and not mask.any():
        return node, scores, guards
    return (node, node.inputs[0], guards) if guards else None


def _replace(match: tuple[ir.Node, graph.Value, list[ir.Node]]) -> None:
    softmax, scores, guards = match
    softmax.replace_input_with(0, scores)
    for guard in guards:
        graph.bypass(guard.outputs[0], softmax.outputs[0])


PASS = Pattern(
    name="idle_masks",
    help="Drop attention masks that hide nothing, and their checks",
    order=110,
    gpu=Prior.LIKELY,
    cpu=Prior.POSSIBLE,
    match=_match,
    replace=_replace,
)
