"""Gives attention one axis for the batch and one for the heads, which fused kernels need.

Some models join the two, some add an axis of windows, and some reshape the scores to add a mask.
Each query attends by itself, so any grouping gives the same rows. Constant masks are summed.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import onnx_ir as ir

from routetune.evaluators.model import graph
from routetune.evaluators.model.graph import Value, Writer
from routetune.evaluators.passes.attention import attention
from routetune.evaluators.passes.attention.scores import Reader
from routetune.evaluators.passes.base import Pattern
from routetune.evaluators.passes.traits import Prior

Shape = tuple[int, ...]
Term = tuple[Value, Shape]
"""A mask, and the axes before the queries of the scores that it is added to."""
_READER = Reader(exclusive=True)
_MOST_TERMS = 2
_LARGEST_MASK = 1 << 24
"""Values, once it is repeated for the whole batch."""


@dataclass(frozen=True)
class _Match:
    node: ir.Node
    product: ir.Node
    """Of the queries and the keys."""
    scale: float
    terms: tuple[Term, ...]
    groups: Shape
    """The batch and the heads."""


def _shape(value: Value) -> Shape:
    return tuple(graph.fixed_shape(value))


def _before_regrouping(value: Value) -> Value:
    source = reshape.inputs[0] if (reshape := graph.sole_producer(value, "Reshape")) else None
    return _before_regrouping(source) if _shape(source)[-2:] == _shape(value)[-2:] != () else value


def _readings(value: Value, most: int) -> Iterator[tuple[ir.Node, float, tuple[Term, ...]]]:
    """Each way to read scores as a product, its scale, and the terms that were added to it."""
    value = _before_regrouping(value)
    unscaled, scale = _READER.unscaled(value)
    if product := graph.sole_producer(unscaled, "MatMul"):
        yield product, scale, ()
    for rest, mask in graph.both_orders(graph.sole_producer(value, "Add") if most else None):
        if _shape(rest) == _shape(value) and len(_shape(mask)) > 1:
            for product, scale, terms in _readings(rest, most - 1):
                yield product, scale, (*terms, (mask, _shape(value)[:-2]))


def _match(node: ir.Node) -> _Match | None:
    if not graph.is_op(node, "MatMul") or attention.match(node):
        return None
    softmax = graph.sole_producer(_before_regrouping(node.inputs[0]), "Softmax")
    scores = softmax.inputs[0] if softmax else None
    if not softmax or graph.attribute(softmax, "axis", -1) not in (-1, len(_shape(scores)) - 1):
        return None
    for product, scale, terms in _readings(scores, _MOST_TERMS):
        leading, *others = (_shape(v)[:-2] for v in (*product.inputs, *node.inputs))
        if leading and leading == others[0] and others[1] == others[2]:
            groups = _groups(leading, product.inputs[0])
            if all(math.prod(_regrouped(term, groups)) <= _LARGEST_MASK for term in terms):
                return _Match(node, product, scale, terms, groups)
    return None


def _groups(leading: Shape, query: Value) -> Shape:
    """Axes that were joined are parted again, so that no copy need join them."""
    parted = _shape(_before_regrouping(_READER.unscaled(query)[0]))[:-2]
    leading = parted if len(leading) == 1 else leading
    return math.prod(leading[:-1]), math.prod(leading[-1:])


def _regrouped(term: Term, groups: Shape) -> Shape:
    """The shape that the mask needs."""
    mask, leading = term
    is_for_all = math.prod(_shape(mask)[:-2]) == 1
    return _shape(mask) if leading == groups or is_for_all else (*groups, *_shape(mask)[-2:])


def _masks(writer: Writer, match: _Match) -> Iterator[ir.Value]:
    constants = []
    for term in match.terms:
        (mask, leading), shape = term, _regrouped(term, match.groups)
        repeated = shape if shape == _shape(mask) else (*leading, *shape[-2:])
        if (array := graph.weights(mask)) is not None:
            constants.append(np.broadcast_to(array, repeated).reshape(shape[-4:]))
        else:
            yield writer.reshape(writer.op("Expand", mask, writer.integers(*repeated)), *shape[-4:])
    if constants:
        with np.errstate(over="ignore"):  # Two of the lowest number give minus infinity.
            total = sum(constants)
        yield writer.constant(total)


def _operand(writer: Writer, value: Value, groups: Shape) -> ir.Value:
    """Transposed keys are regrouped before their Transpose, which then meets any earlier one."""
    rank, inner = len(_shape(value)), _shape(value)[-2:]
    if keys := graph.before_transpose(value, *range(rank - 2), rank - 1, rank - 2):
        return writer.transpose(_operand(writer, keys, groups), 0, 1, 3, 2)
    return writer.reshape(_before_regrouping(value), *groups, *inner)


def _replace(match: _Match) -> None:
    writer, result = Writer(match.node, "regrouped"), match.node.outputs[0]
    (query, on_query), (key, on_key) = map(_READER.unscaled, match.product.inputs)
    query, key, value = (
        _operand(writer, v, match.groups) for v in (query, key, match.node.inputs[1])
    )
    scale = writer.constant(
        match.scale * on_query * on_key, (result.dtype or ir.DataType.FLOAT).numpy()
    )
    scores = writer.op("Mul", writer.op("MatMul", query, key), scale)
    for mask in _masks(writer, match):
        scores = writer.op("Add", scores, mask)
    mixed = writer.op("MatMul", writer.op("Softmax", scores, axis=-1), value)
    writer.replace(result, writer.reshape(mixed, *_shape(result)))


PASS = Pattern(
    name="regroup_attention",
    help="Give attention one axis for the batch and one for the heads",
    order=115,
    gpu=Prior.LIKELY,
    cpu=Prior.ON_REQUEST,
    match=_match,
    replace=_replace,
    needs_batch=True,
    needs_one_shape=True,
)
