"""Reads written-out attention: the product of Q and K, its scale, its masks and its Softmax."""

from collections.abc import Iterator
from dataclasses import dataclass

import onnx_ir as ir

from routetune.evaluators.model import graph, symbols
from routetune.evaluators.model.graph import Value, both_orders, producer
from routetune.evaluators.passes.attention.softmax_guard import guarded_softmax

HIDDEN_BELOW = -1000.0
"""A score with less than this added gets no weight. BERT's -10000 is the mildest mask in use."""
_MOST_MASKS = 2  # A bias for positions, and one for padding.


@dataclass(frozen=True)
class Mask:
    """A term that is added to the scores, or a condition under which they are overwritten."""

    value: Value
    fills: tuple[float, float] | None = None
    """For a condition: the terms that have the same effect where it is true, and where false."""
    dtype: ir.DataType = ir.DataType.FLOAT
    """That of those terms."""

    def term(self, writer: graph.Writer) -> ir.Value:
        """Write it as a term to add."""
        assert self.value is not None
        if self.fills is None:
            return self.value
        fills = (writer.constant(fill, self.dtype.numpy()) for fill in self.fills)
        return writer.op("Where", self.value, *fills)


@dataclass(frozen=True)
class Scores:
    """Q·Kᵀ × scale under some masks, as [batch, heads, queries, keys]."""

    query: Value
    transposed_key: Value
    scale: float
    masks: tuple[Mask, ...]


@dataclass(frozen=True)
class Reader:
    """Every rewrite of attention reads it through one of these."""

    rank: int = 4
    """At 3, the batch and the heads share an axis."""
    exclusive: bool = False
    """Whether nothing else may use the steps on the way, so that replacing them frees them."""

    def weights(self, value: Value) -> tuple[Iterator[Scores], bool]:
        """The readings of what V is multiplied by, and whether its NaNs are turned into zeros."""
        guarded = guarded_softmax(self._maker(value, "Where"))
        return self.scores(guarded or self._maker(value, "Softmax")), guarded is not None

    def scores(self, softmax: ir.Node | None) -> Iterator[Scores]:
        """Each way to read the input of a Softmax over the keys, if that is what the node is."""
        if softmax is None or not graph.is_op(softmax, "Softmax"):
            return
        if graph.attribute(softmax, "axis", -1) not in (-1, self.rank - 1):
            return
        for unmasked, masks in self._unmasked(softmax.inputs[0], _MOST_MASKS):
            unmasked, scale = self.unscaled(unmasked)
            product = self._maker(unmasked, "MatMul")
            if product and all(len(symbols.dims(each)) == self.rank for each in product.inputs):
                (query, on_query), (key, on_key) = map(self.unscaled, product.inputs)
                yield Scores(query, key, scale * on_query * on_key, masks)

    def unscaled(self, value: Value) -> tuple[Value, float]:
        """What the value is a constant multiple of, and that constant."""
        if quotient := self._maker(value, "Div"):
            divisor = graph.scalar(quotient.inputs[1], quotient.inputs[0])
            return (quotient.inputs[0], 1 / divisor) if divisor else (value, 1.0)
        for source, factor in both_orders(self._maker(value, "Mul")):
            if number := graph.scalar(factor, source):
                return source, number
        return value, 1.0

    def _unmasked(self, value: Value, most: int) -> Iterator[tuple[Value, tuple[Mask, ...]]]:
        """Each way to read a value as scores under masks."""
        yield value, ()
        for rest, mask in self._last_masks(value) if most else ():
            yield from ((inner, (*masks, mask)) for inner, masks in self._unmasked(rest, most - 1))

    def _last_masks(self, value: Value) -> Iterator[tuple[Value, Mask]]:
        for rest, term in both_orders(self._maker(value, "Add")):
            yield rest, Mask(term)
        if choice := self._maker(value, "Where"):
            condition, if_true, if_false = choice.inputs
            dtype = choice.outputs[0].dtype or ir.DataType.FLOAT
            if (fill := graph.scalar(if_true) or 0) < HIDDEN_BELOW:
                yield if_false, Mask(_before_broadcast(condition, if_false), (fill, 0), dtype)
            elif (fill := graph.scalar(if_false) or 0) < HIDDEN_BELOW:
                yield if_true, Mask(_before_broadcast(condition, if_true), (0, fill), dtype)

    def _maker(self, value: Value, op_type: str) -> ir.Node | None:
        if value is not None and self.exclusive:
            broadcasts = sum(map(_gives_a_broadcast_its_shape, value.consumers()))
            if not graph.is_private(value, 1 + broadcasts):
                return None
        return producer(value, op_type)


def _gives_a_broadcast_its_shape(node: ir.Node) -> bool:
    return graph.is_op(node, "Shape") and graph.sole_user(node.outputs[0], "Expand") is not None


def _before_broadcast(condition: Value, scores: Value) -> Value:
    """`masked_fill` is exported with its condition expanded to the shape of the scores."""
    uncast = graph.past(condition, "Cast")
    is_idle_cast = uncast and uncast.dtype == ir.DataType.BOOL
    expand = producer(uncast if is_idle_cast else condition, "Expand")
    is_to_scores = expand and graph.source(expand.inputs[1], "Shape") is scores
    return expand.inputs[0] if expand and is_to_scores else condition
