"""Writes Softmax(Q·Kᵀ × scale + mask)·V as one Attention, which is defined as that formula.

Constant factors on Q, K and the scores are gathered into its scale.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import reduce

import onnx_ir as ir

from routetune.evaluators.model import graph
from routetune.evaluators.model.graph import Value, both_orders, sole_producer
from routetune.evaluators.model.symbols import sizes
from routetune.evaluators.passes.base import Pattern
from routetune.evaluators.passes.softmax_guard import guarded_softmax, zero_where_nan

_MOST_MASKS = 2  # A bias for positions, and one for padding.


@dataclass(frozen=True)
class Match:
    """Attention that is written out, by its last MatMul."""

    node: ir.Node
    query: Value
    transposed_key: Value
    value: Value
    masks: list[Value]
    scale: float
    guarded: bool
    causal: bool = False


def match(node: ir.Node, rank: int = 4) -> Match | None:
    """Read the attention that ends in this node, if one does.

    At rank 3, the batch and the heads share an axis.
    """
    if not graph.is_op(node, "MatMul"):
        return None
    guarded = guarded_softmax(sole_producer(node.inputs[0], "Where"))
    softmax = guarded or sole_producer(node.inputs[0], "Softmax")
    if softmax is None or graph.attribute(softmax, "axis", -1) not in (-1, rank - 1):
        return None
    for scores, masks in _unmasked(softmax.inputs[0], _MOST_MASKS):
        scores, scale = _unscaled(scores)
        if product := sole_producer(scores, "MatMul"):
            (query, on_query), (key, on_key) = map(_unscaled, product.inputs)
            scale *= on_query * on_key
            if scale > 0 and _shapes_fit(query, key, node.inputs[1], masks, rank):
                return Match(node, query, key, node.inputs[1], masks, scale, guarded is not None)
    return None


def _unmasked(value: Value, most: int) -> Iterator[tuple[Value, list[Value]]]:
    """Each way to read a value as scores with masks added."""
    yield value, []
    if most == 0:
        return
    for rest, mask in both_orders(sole_producer(value, "Add")):
        yield from ((scores, [*masks, mask]) for scores, masks in _unmasked(rest, most - 1))


def _unscaled(value: Value) -> tuple[Value, float]:
    if quotient := sole_producer(value, "Div"):
        divisor = graph.scalar(quotient.inputs[1], quotient.inputs[0])
        return (quotient.inputs[0], 1 / divisor) if divisor else (value, 1.0)
    for source, factor in both_orders(sole_producer(value, "Mul")):
        if (number := graph.scalar(factor, source)) is not None:
            return source, number
    return value, 1.0


def _shapes_fit(query: Value, key: Value, value: Value, masks: list[Value], rank: int) -> bool:
    """MatMul and Add broadcast in ways that Attention does not."""
    shapes = [sizes(each) for each in (query, key, value)]
    if any(len(shape) != rank or shape[:-2] != shapes[0][:-2] for shape in shapes):
        return False
    scores = [*shapes[0][:-1], shapes[1][-1]]
    return all(_mask_fits(sizes(mask), scores) for mask in masks)


def _mask_fits(mask: list[int | None], scores: list[int | None]) -> bool:
    pairs = zip(reversed(mask), reversed(scores), strict=False)
    return 1 <= len(mask) <= len(scores) and all(size == 1 or full != 1 for size, full in pairs)


def write(found: Match) -> None:
    """Replace it by an Attention node."""
    writer = graph.Writer(found.node, "attention")
    key = writer.transpose(found.transposed_key, 0, 1, 3, 2)
    inputs = [found.query, key, found.value]
    if found.masks:
        mask = reduce(lambda total, other: writer.op("Add", other, total), found.masks)
        # Runtimes want a mask's last two axes in full.
        lengths = (writer.op("Shape", each, start=2, end=3) for each in (found.query, key))
        inputs.append(writer.op("Expand", mask, writer.op("Concat", *lengths, axis=0)))
    causal = {"is_causal": 1} if found.causal else {}
    result = writer.op("Attention", *inputs, scale=found.scale, **causal)
    if found.guarded:
        dtype = (found.node.outputs[0].dtype or ir.DataType.FLOAT).numpy()
        result = zero_where_nan(writer, result, dtype)
    writer.replace(found.node.outputs[0], result)


REWRITE = Pattern(
    name="attention",
    help="Fuse written-out attention",
    match=match,
    replace=write,
    opset=23,
    needs_symbols=True,
)
