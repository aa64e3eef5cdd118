"""Writes Softmax(Q·Kᵀ × scale + mask)·V as one Attention, which is defined as that formula.

Constant factors on Q, K and the scores are gathered into its scale.
"""

from dataclasses import dataclass
from functools import reduce

import onnx_ir as ir

from routetune.evaluators.model import graph
from routetune.evaluators.model.graph import Value
from routetune.evaluators.model.symbols import sizes
from routetune.evaluators.passes.attention.scores import Mask, Reader, Scores
from routetune.evaluators.passes.attention.softmax_guard import zero_where_nan
from routetune.evaluators.passes.base import Pattern
from routetune.evaluators.passes.traits import Prior


@dataclass(frozen=True)
class Match:
    """Attention that is written out, by its last MatMul."""

    node: ir.Node
    query: Value
    transposed_key: Value
    value: Value
    masks: tuple[Mask, ...]
    scale: float
    guarded: bool
    causal: bool = False


def match(node: ir.Node, rank: int = 4) -> Match | None:
    """Read the attention that ends in this node, if one does.

    At rank 3, the batch and the heads share an axis.
    """
    if not graph.is_op(node, "MatMul"):
        return None
    value = node.inputs[1]
    readings, guarded = Reader(rank, exclusive=True).weights(node.inputs[0])
    for each in readings:
        if each.scale > 0 and _shapes_fit(each, value):
            return Match(
                node, each.query, each.transposed_key, value, each.masks, each.scale, guarded
            )
    return None


def _shapes_fit(scores: Scores, value: Value) -> bool:
    """MatMul and Add broadcast in ways that Attention does not."""
    query, key, values = map(sizes, (scores.query, scores.transposed_key, value))
    if not query[:-2] == key[:-2] == values[:-2]:
        return False
    return all(_mask_fits(sizes(mask.value), [*query[:-1], key[-1]]) for mask in scores.masks)


def _mask_fits(mask: list[int | None], scores: list[int | None]) -> bool:
    pairs = zip(reversed(mask), reversed(scores), strict=False)
    return 1 <= len(mask) <= len(scores) and all(size == 1 or full != 1 for size, full in pairs)


def write(found: Match) -> None:
    """Replace it by an Attention node."""
    writer = graph.Writer(found.node, "attention")
    key = writer.transpose(found.transposed_key, 0, 1, 3, 2)
    inputs = [found.query, key, found.value]
    if found.masks:
        terms = [mask.term(writer) for mask in found.masks]
        mask = reduce(lambda total, other: writer.op("Add", other, total), terms)
        # Runtimes want a mask's last two axes in full.
        lengths = (writer.op("Shape", each, start=2, end=3) for each in (found.query, key))
        inputs.append(writer.op("Expand", mask, writer.op("Concat", *lengths, axis=0)))
    causal = {"is_causal": 1} if found.causal else {}
    result = writer.op("Attention", *inputs, scale=found.scale, **causal)
    if found.guarded:
        dtype = (found.node.outputs[0].dtype or ir.DataType.FLOAT).numpy()
        result = zero_where_nan(writer, result, dtype)
    writer.replace(found.node.outputs[0], result)


PASS = Pattern(
    name="attention",
    help="Fuse written-out attention",
    order=200,
    gpu=Prior.POSSIBLE,
    cpu=Prior.POSSIBLE,
    match=match,
    replace=write,
    opset=23,
    needs_symbols=True,
)
