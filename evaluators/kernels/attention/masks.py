"""Turns attention's masks into what cuDNN takes: a band or lengths where it can, and else a bias.

A bias makes attention take 1.5 to 1.9 times as long.
"""

from dataclasses import dataclass
from functools import partial, reduce
from typing import Any

import numpy as np
import onnx_ir as ir

from routetune.evaluators.kernels.attention.call import Lengths
from routetune.evaluators.kernels.lowering import Lowering, Unsuited
from routetune.evaluators.kernels.views import View
from routetune.evaluators.model import graph
from routetune.evaluators.model.dependencies import upstream
from routetune.evaluators.model.graph import Value, fixed_shape
from routetune.evaluators.model.tensors import Array
from routetune.evaluators.passes.attention.scores import Mask

Band = tuple[int | None, int | None]
"""How many earlier and later keys each query sees. None is all."""
_NO_BAND: Band = None, None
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

    @property
    def may_be_padding(self) -> bool:
        """Whether all heads share them, and they are not all constants."""
        are_shared = all(fixed_shape(mask.value)[-3:-2] in ([], [1]) for mask in self.terms)
        return are_shared and any(_constant(mask) is None for mask in self.terms)


def lower(
    masks: Masks, scores: tuple[int, ...], lowering: Lowering, *, by_lengths: bool
) -> dict[str, Any]:
    """Those fields of the call. `scores` is their shape: [batch, heads, queries, keys]."""
    band, terms = _band_and_terms(masks, scores)
    fields: dict[str, Any] = {"before": band[0], "after": band[1]}
    has_keys = masks.has_keys
    if terms:
        bias = reduce(partial(_combined, lowering, "Add"), (_term(t, lowering) for t in terms))
        if masks.is_guarded:
            if has_keys is not None or masks.is_causal:
                raise Unsuited
            bias, has_keys = _guarded(bias, lowering)
        view = fields["bias"] = _unrepeated(bias, scores, lowering)
        if by_lengths and view.shape[1] == 1 and not masks.is_causal:
            fields |= _as_lengths(view, _likely_band(bias, scores), scores, lowering)
    if has_keys is not None:
        fields["has_keys"] = _by_query(has_keys, scores, lowering)
    return fields


def _band_and_terms(masks: Masks, scores: tuple[int, ...]) -> tuple[Band, list[Mask]]:
    """Leave out the masks that hide nothing. One that is then alone may be a band."""
    shapes = [fixed_shape(mask.value) for mask in masks.terms]
    pairs = (pair for shape in shapes for pair in zip(shape[::-1], scores[::-1], strict=False))
    if not all(shapes) or any(own not in (1, full) for own, full in pairs):
        raise Unsuited
    terms = [mask for mask in masks.terms if (array := _constant(mask)) is None or array.any()]
    if masks.is_causal:
        return (None, 0), terms
    alone = _constant(terms[0]) if len(terms) == 1 else None
    band = None if alone is None else band_of(alone, *scores[2:])
    return (band, []) if band else (_NO_BAND, terms)


def _likely_band(bias: ir.Value, scores: tuple[int, ...]) -> Band:
    """That of a constant which the bias is made from. A wrong guess costs only time."""
    arrays = (graph.constant(value) for value in upstream([bias], ()))
    for array in (each for each in arrays if each is not None and each.shape[-2:] == scores[2:]):
        for is_seen in (array == 0, array != 0):
            band = band_of(np.where(is_seen, 0, _HIDDEN), *scores[2:])
            if band and band != _NO_BAND:
                return band
    return _NO_BAND


def _as_lengths(
    bias: View, band: Band, scores: tuple[int, ...], lowering: Lowering
) -> dict[str, Any]:
    batch, _, queries, keys = scores
    repeated, (before, after) = bias.broadcast((batch, 1, queries, keys)), band

    def make() -> Lengths:
        lengths = lowering.temporary("int32", batch, 1, 1, 1)
        is_plain = lowering.temporary("bool", batch, queries)
        return Lengths(
            bias=repeated, before=before, after=after, lengths=lengths, is_plain=is_plain
        )

    found = lowering.once((repeated, band), make)
    return {
        "before": before,
        "after": after,
        # The model computes its padding's queries too.
        "query_lengths": lowering.constant(np.full((batch, 1, 1, 1), queries), np.int32),
        "key_lengths": found.lengths,
        "is_plain": found.is_plain,
    }


def _by_query(condition: ir.Value, scores: tuple[int, ...], lowering: Lowering) -> View:
    view = lowering.operand(condition, lambda view: True, "bool")
    return view.broadcast((*scores[:3], 1)).transposed(0, 1, 2)


def _constant(mask: Mask) -> Array | None:
    array = graph.constant(graph.past(mask.value, "Expand"))
    return np.where(array, *mask.fills) if array is not None and mask.fills else array


def band_of(mask: Array, queries: int, keys: int) -> Band | None:
    """None unless that is all that the mask says."""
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
