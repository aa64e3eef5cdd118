"""Reads what goes into an attention's Softmax: the product of Q and K, its scale and its masks."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import onnx_ir as ir

from routetune.evaluators.model import graph, symbols
from routetune.evaluators.model.graph import Value, both_orders, producer

HIDDEN_BELOW = -1000.0
"""A score with less than this added gets no weight. BERT's -10000 is the mildest mask in use."""
_MOST_MASKS = 2  # A bias for positions, and one for padding.


@dataclass(frozen=True)
class Mask:
    """A term that is added to the scores, or a condition under which they are overwritten."""

    value: Value
    fills: tuple[float, float] | None = None
    """For a condition: the terms that have the same effect where it is true, and where false."""

    def term(self, writer: graph.Writer) -> ir.Value:
        """Write it as a term to add."""
        assert self.value is not None
        if self.fills is None:
            return self.value
        return writer.op("Where", self.value, *(writer.constant(f, np.float32) for f in self.fills))


@dataclass(frozen=True)
class Scores:
    """Q·Kᵀ × scale under some masks, as [batch, heads, queries, keys]."""

    query: Value
    transposed_key: Value
    scale: float
    masks: tuple[Mask, ...]


def read(softmax: ir.Node | None) -> Scores | None:
    """The scores that a Softmax over the keys takes, if that is what the node is."""
    if softmax is None or not graph.is_op(softmax, "Softmax"):
        return None
    if graph.attribute(softmax, "axis", -1) not in (-1, 3):
        return None
    for unmasked, masks in _unmasked(softmax.inputs[0], _MOST_MASKS):
        unmasked, scale = unscaled(unmasked)
        product = producer(unmasked, "MatMul")
        if product and all(len(symbols.dims(each)) == 4 for each in product.inputs):
            (query, on_query), (key, on_key) = map(unscaled, product.inputs)
            return Scores(query, key, scale * on_query * on_key, masks)
    return None


def unscaled(value: Value) -> tuple[Value, float]:
    """What the value is a constant multiple of, and that constant."""
    if (quotient := producer(value, "Div")) and (divisor := graph.scalar(quotient.inputs[1])):
        return quotient.inputs[0], 1 / divisor
    for source, factor in both_orders(producer(value, "Mul")):
        if number := graph.scalar(factor):
            return source, number
    return value, 1.0


def _unmasked(value: Value, most: int) -> Iterator[tuple[Value, tuple[Mask, ...]]]:
    """Each way to read a value as scores under masks."""
    yield value, ()
    if most:
        for rest, mask in _last_masks(value):
            yield from ((scores, (*masks, mask)) for scores, masks in _unmasked(rest, most - 1))


def _last_masks(value: Value) -> Iterator[tuple[Value, Mask]]:
    for rest, term in both_orders(producer(value, "Add")):
        yield rest, Mask(term)
    if choice := producer(value, "Where"):
        condition, if_true, if_false = choice.inputs
        if (fill := graph.scalar(if_true) or 0) < HIDDEN_BELOW:
            yield if_false, Mask(_before_broadcast(condition, if_false), (fill, 0))
        elif (fill := graph.scalar(if_false) or 0) < HIDDEN_BELOW:
            yield if_true, Mask(_before_broadcast(condition, if_true), (0, fill))


def _before_broadcast(condition: Value, scores: Value) -> Value:
    """`masked_fill` is exported with its condition expanded to the shape of the scores."""
    cast = producer(condition, "Cast")
    is_idle_cast = cast and cast.inputs[0] and cast.inputs[0].dtype == ir.DataType.BOOL
    expand = producer(cast.inputs[0] if cast and is_idle_cast else condition, "Expand")
    shape = producer(expand.inputs[1], "Shape") if expand else None
    return expand.inputs[0] if expand and shape and shape.inputs[0] is scores else condition
