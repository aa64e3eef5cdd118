"""Writes Softmax(Q·Kᵀ × scale + mask)·V as one Attention, which is defined as that formula.

Constant factors on Q, K and the scores are gathered into its scale.
"""

from dataclasses import dataclass

import onnx_ir as ir

from routetune.evaluators.rewrites import graph
from routetune.evaluators.rewrites.base import Pattern
from routetune.evaluators.rewrites.graph import Value, both_orders, sizes, sole_producer
from routetune.evaluators.rewrites.softmax_guard import guarded_softmax


@dataclass(frozen=True)
class _Match:
    node: ir.Node
    query: Value
    transposed_key: Value
    mask: Value
    scale: float
    guarded: bool


def _match(node: ir.Node) -> _Match | None:
    if not graph.is_op(node, "MatMul"):
        return None
    guarded = guarded_softmax(sole_producer(node.inputs[0], "Where"))
    softmax = guarded or sole_producer(node.inputs[0], "Softmax")
    if softmax is None or graph.attribute(softmax, "axis", -1) not in (-1, 3):
        return None
    masked = both_orders(sole_producer(softmax.inputs[0], "Add"))
    for scores, mask in masked or [(softmax.inputs[0], None)]:
        scores, scale = _unscaled(scores)
        if product := sole_producer(scores, "MatMul"):
            (query, on_query), (key, on_key) = map(_unscaled, product.inputs)
            scale *= on_query * on_key
            if scale > 0 and _shapes_fit(query, key, node.inputs[1], mask):
                return _Match(node, query, key, mask, scale, guarded is not None)
    return None


def _unscaled(value: Value) -> tuple[Value, float]:
    if quotient := sole_producer(value, "Div"):
        divisor = graph.scalar(quotient.inputs[1], quotient.inputs[0])
        return (quotient.inputs[0], 1 / divisor) if divisor else (value, 1.0)
    for source, factor in both_orders(sole_producer(value, "Mul")):
        if (number := graph.scalar(factor, source)) is not None:
            return source, number
    return value, 1.0


def _shapes_fit(query: Value, key: Value, value: Value, mask: Value) -> bool:
    """MatMul and Add broadcast in ways that Attention does not."""
    shapes = [sizes(each) for each in (query, key, value)]
    if any(len(shape) != 4 or shape[:2] != shapes[0][:2] for shape in shapes):
        return False
    if mask is None:
        return True
    scores = [*shapes[0][:3], shapes[1][3]]
    pairs = zip(reversed(sizes(mask)), reversed(scores), strict=False)
    return 1 <= len(sizes(mask)) <= 4 and all(size == 1 or full != 1 for size, full in pairs)


def _replace(match: _Match) -> None:
    writer = graph.Writer(match.node, "attention")
    key = writer.transpose(match.transposed_key, 0, 1, 3, 2)
    inputs = [match.query, key, match.node.inputs[1]]
    if match.mask is not None:
        # Runtimes want a mask's last two axes in full.
        lengths = (writer.op("Shape", each, start=2, end=3) for each in (match.query, key))
        inputs.append(writer.op("Expand", match.mask, writer.op("Concat", *lengths, axis=0)))
    result = writer.op("Attention", *inputs, scale=match.scale)
    if match.guarded:  # A fully masked row gives zeros, as it did.
        dtype = (match.node.outputs[0].dtype or ir.DataType.FLOAT).numpy()
        result = writer.op("Where", writer.op("IsNaN", result), writer.constant(0, dtype), result)
    writer.replace(match.node.outputs[0], result)


REWRITE = Pattern(
    name="attention", help="Fuse written-out attention", match=_match, replace=_replace, opset=23
)
