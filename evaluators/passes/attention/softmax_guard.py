"""Replaces Where(IsNaN(p), 0, p) after a Softmax, which keeps attention from being fused.

PyTorch's exporters add it for rows in which every key is masked with minus infinity. That becomes
the lowest finite value, so that no row turns into NaN, and the mask says which rows of the
attention's result are zero.
"""

import numpy as np
import onnx_ir as ir
from numpy.typing import DTypeLike

from routetune.evaluators.model import graph
from routetune.evaluators.passes.base import Pattern
from routetune.evaluators.passes.traits import Prior


def guarded_softmax(node: ir.Node | None) -> ir.Node | None:
    """The Softmax whose NaNs this node turns into zeros, if that is what it does."""
    if node is None or not graph.is_op(node, "Where"):
        return None
    condition, fill, source = node.inputs
    if graph.source(condition, "IsNaN") is not source or graph.scalar(fill, source) != 0:
        return None
    return graph.producer(source, "Softmax")


def zero_where_nan(writer: graph.Writer, result: ir.Value, dtype: DTypeLike) -> ir.Value:
    """The guard, for the result of attention: a fully masked row gives zeros, as it did."""
    return writer.op("Where", writer.op("IsNaN", result), writer.constant(0, dtype), result)


def _guarded_product(add: ir.Node) -> ir.Node | None:
    """The product with V, if this node's sum goes there through a guarded Softmax over the keys."""
    softmax = graph.sole_user(add.outputs[0], "Softmax") if graph.is_op(add, "Add") else None
    if softmax is None or not graph.is_private(weights := softmax.outputs[0], uses=2):
        return None
    if graph.attribute(softmax, "axis", -1) not in (-1, (graph.rank(weights) or 0) - 1):
        return None
    guard = next((user for user in weights.consumers() if guarded_softmax(user)), None)
    product = graph.sole_user(guard.outputs[0], "MatMul") if guard else None
    return product if product and graph.producer(product.inputs[0], "Where") is guard else None


def _match(mask: ir.Node) -> ir.Node | None:
    """A mask that is chosen between constants, so that all its values are known."""
    if not graph.is_op(mask, "Where") or any(graph.weights(v) is None for v in mask.inputs[1:]):
        return None
    return mask if any(map(_guarded_product, mask.outputs[0].consumers())) else None


def _replace(mask: ir.Node) -> None:
    writer, condition = graph.Writer(mask, "finite"), mask.inputs[0]
    fills = [np.asarray(graph.weights(fill)) for fill in mask.inputs[1:]]
    dtype, is_seen = fills[0].dtype, [np.isfinite(fill) for fill in fills]
    finite = (writer.constant(np.maximum(fill, np.finfo(dtype).min)) for fill in fills)
    finite_mask = writer.op("Where", condition, *finite)
    finite_mask.type, finite_mask.shape = mask.outputs[0].type, mask.outputs[0].shape
    seen = writer.op("Where", condition, *(writer.constant(each, np.int32) for each in is_seen))
    keys = writer.op("ReduceSum", seen, writer.integers(-1))
    has_keys = writer.op("Greater", keys, writer.constant(0, np.int32))
    for add, slot in tuple(mask.outputs[0].uses()):
        if product := _guarded_product(add):
            add.replace_input_with(slot, finite_mask)
            after = graph.Writer(product, "guard")
            result = after.op("MatMul", add.outputs[0].consumers()[0].outputs[0], product.inputs[1])
            if not all(map(np.all, is_seen)):
                result = after.op("Where", has_keys, result, after.constant(0, dtype))
            after.replace(product.outputs[0], result)


PASS = Pattern(
    name="softmax_guard",
    help="Move the check for fully masked rows out of attention",
    order=120,
    gpu=Prior.LIKELY,
    cpu=Prior.POSSIBLE,
    match=_match,
    replace=_replace,
)
