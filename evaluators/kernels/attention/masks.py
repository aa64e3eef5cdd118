"""Turns attention's masks into what cuDNN takes: a band where it can be, and else one bias.

A bias makes attention take 1.5 to 1.9 times as long. Lengths would cost nothing, but a mask that
is an input may hide any keys, and not only the last.
"""

from dataclasses import dataclass
from functools import partial, reduce
from typing import NamedTuple

import numpy as np
import onnx_ir as ir

from routetune.evaluators.kernels.lowering import Lowering, Unsuited
from routetune.evaluators.kernels.regions import fixed_shape
from routetune.evaluators.kernels.views import View
from routetune.evaluators.model import graph
from routetune.evaluators.model.graph import Value
from routetune.evaluators.model.tensors import Array
from routetune.evaluators.passes.attention.scores import Mask

_HALF, _FLOAT, _BOOL = ir.DataType.FLOAT16, ir.DataType.FLOAT, ir.DataType.BOOL
_LOWEST = float(np.finfo(np.float16).min)
_HIDDEN = -1e4  # The highest that models use for a hidden key. Scores are far smaller.


@dataclass(frozen=True)
class Masks:
    """All that hides keys in one attention."""

    terms: tuple[Mask, ...]
    is_causal: bool = False
    is_guarded: bool = False
    """Whether a query gives zeros if all its keys have minus infinity."""
    has_keys: Value = None
    """A condition for each query, without which it gives zeros."""

    @property
    def values(self) -> list[Value]:
        return [*(each.value for each in self.terms), self.has_keys]


class Lowered(NamedTuple):
    """Those fields of the call."""

    bias: View | None
    before: int | None
    after: int | None
    has_keys: View | None


def lower(masks: Masks, scores: tuple[int, ...], lowering: Lowering) -> Lowered:
    """`scores` is their shape: [batch, heads, queries, keys]."""
    before, after = None, 0 if masks.is_causal else None
    terms = []
    for mask in masks.terms:
        shape = fixed_shape(mask.value)
        if not shape or any(
            a not in (1, b) for a, b in zip(shape[::-1], scores[::-1], strict=False)
        ):
            raise Unsuited
        array = _constant(mask)
        if array is not None and not array.any():
            continue
        is_alone = len(masks.terms) == 1 and not masks.is_causal
        if array is not None and is_alone and (band := _band(array, *scores[2:])):
            before, after = band
        else:
            terms.append(_term(mask, lowering))
    bias = reduce(partial(_combined, lowering, "Add"), terms) if terms else None
    has_keys = masks.has_keys
    if bias is not None and masks.is_guarded:
        if has_keys is not None or masks.is_causal:
            raise Unsuited
        bias, has_keys = _guarded(bias, lowering)
    return Lowered(
        None if bias is None else _unrepeated(bias, scores, lowering),
        before,
        after,
        None if has_keys is None else _by_query(has_keys, scores, lowering),
    )


def _by_query(condition: ir.Value, scores: tuple[int, ...], lowering: Lowering) -> View:
    view = lowering.operand(condition, lambda view: True, "bool")
    return view.broadcast((*scores[:3], 1)).transposed(0, 1, 2)


def _constant(mask: Mask) -> Array | None:
    array = graph.constant(graph.past(mask.value, "Expand"))
    return np.where(array, *mask.fills) if array is not None and mask.fills else array


def _band(mask: Array, queries: int, keys: int) -> tuple[int | None, int | None] | None:
    """How many earlier and later keys each query sees, if that is all that the mask says."""
    if mask.shape[-2:] != (queries, keys) or queries != keys:
        return None
    first = mask.reshape(-1, queries, keys)[0] == 0
    before, after = int(first[:, 0].sum()) - 1, int(first[0].sum()) - 1
    ahead = np.arange(keys) - np.arange(queries)[:, None]
    is_seen = (-before <= ahead) & (ahead <= after)
    if min(before, after) < 0 or not np.where(is_seen, mask == 0, mask <= _HIDDEN).all():
        return None
    return None if before == keys - 1 else before, None if after == keys - 1 else after


def _term(mask: Mask, lowering: Lowering) -> ir.Value:
    """As a value to add. It is computed before it is repeated for each query."""
    value = graph.past(mask.value, "Expand")
    assert value is not None
    if value.dtype != (_BOOL if mask.fills else _HALF):
        raise Unsuited
    if mask.fills is None:
        return value
    fills = [lowering.literal(fill) for fill in mask.fills]
    return lowering.added("Where", [value, *fills], ir.val(None, _HALF, value.shape))


def _combined(lowering: Lowering, op_type: str, first: ir.Value, second: ir.Value) -> ir.Value:
    shape = np.broadcast_shapes(fixed_shape(first), fixed_shape(second))
    dtype = _BOOL if op_type == "GreaterOrEqual" else _HALF
    return lowering.added(op_type, [first, second], ir.val(None, dtype, shape))


def _guarded(bias: ir.Value, lowering: Lowering) -> tuple[ir.Value, Value]:
    """A finite bias, from which cuDNN cannot make NaN, and the queries that keep their result."""
    known = graph.constant(bias)
    if known is not None and np.isfinite(known).all():
        return bias, None
    lowest, by_query = lowering.literal(_LOWEST), [*fixed_shape(bias)[:-1], 1]
    is_seen = _combined(lowering, "GreaterOrEqual", bias, lowest)
    seen = lowering.added("Cast", [is_seen], ir.val(None, _FLOAT, bias.shape), to=int(_FLOAT))
    axes = lowering.literal([-1], np.int64)
    count = lowering.added("ReduceSum", [seen, axes], ir.val(None, _FLOAT, by_query))
    has_keys = lowering.added("Cast", [count], ir.val(None, _BOOL, by_query), to=int(_BOOL))
    return _combined(lowering, "Max", bias, lowest), has_keys


def _unrepeated(bias: ir.Value, scores: tuple[int, ...], lowering: Lowering) -> View:
    """With four axes, of which those that only repeat have one element."""

    def least(view: View) -> View | None:
        view = view.broadcast(scores)
        shape = [size if stride else 1 for size, stride in zip(scores, view.strides, strict=True)]
        dense = View.dense(view.buffer, view.dtype, shape)
        is_dense = dense.broadcast(scores).strides == view.strides and not view.offset
        return dense if is_dense and shape[-1] == scores[-1] else None

    found = least(lowering.operand(bias, least))
    assert found is not None
    return found
