"""Matches attention, written out or as an Attention node, with the Transpose that follows it.

Q, K and V are read where they lie, such as side by side in one product's result.
"""

from dataclasses import dataclass, replace
from functools import partial

import onnx_ir as ir

from routetune.evaluators.kernels.attention import masks
from routetune.evaluators.kernels.attention.call import Attention
from routetune.evaluators.kernels.base import LIBRARY_SCRATCH_BYTES, PER_THREAD
from routetune.evaluators.kernels.lowering import Lowering, Unsuited
from routetune.evaluators.kernels.regions import Kernel, Region, is_marked, mark
from routetune.evaluators.kernels.views import View
from routetune.evaluators.model import graph
from routetune.evaluators.model.graph import Value, attribute, fixed_shape
from routetune.evaluators.passes.attention import attention, grouped_query
from routetune.evaluators.passes.attention.scores import Mask
from routetune.evaluators.passes.traits import Prior

_BY_LENGTHS = ", by lengths"
_DEEPEST = 128  # On Ampere. Later GPUs take more.
_HEADS_FIRST = 0, 2, 1, 3
_PLAIN_ATTRIBUTES = {"scale", "is_causal"}


@dataclass(frozen=True)
class Found:
    """One attention, whose Q, K and V are [batch, heads, tokens, depth]."""

    query: Value
    key: Value
    value: Value
    """This and the key may have an axis of one after the heads."""
    is_key_transposed: bool
    scale: float
    masks: masks.Masks
    result: ir.Value
    is_result_transposed: bool = False


def attention_at(node: ir.Node) -> Found | None:
    """The attention that is this node, or ends in it, with its guard and its Transpose."""
    found = _fused(node) or _written_out(node)
    return found and _with_transpose(_with_guard(found))


def _match(node: ir.Node) -> Region | None:
    found = attention_at(node)
    shapes = [fixed_shape(v) for v in (found.query, found.result)] if found else []
    if found is None or any(len(shape) != 4 for shape in shapes):
        return None
    if any(shape[-1] % PER_THREAD or shape[-1] > _DEEPEST for shape in shapes):
        return None
    sources = [found.query, found.key, found.value, *found.masks.values]
    return Region(node, sources, found.result, partial(_lower, node, found))


def _match_padded(node: ir.Node) -> Region | None:
    found = _fused(node) or _written_out(node)
    return _match(node) if found and found.masks.may_be_padding else None


def _fused(node: ir.Node) -> Found | None:
    if not graph.is_op(node, "Attention") or any(node.inputs[4:]):
        return None
    others = (each.value for name, each in node.attributes.items() if name not in _PLAIN_ATTRIBUTES)
    depth, mask = fixed_shape(node.inputs[0])[-1:], graph.operand(node, 3)
    if any(others) or any(map(graph.is_used, node.outputs[1:])) or not depth:
        return None
    is_condition = mask is not None and mask.dtype == ir.DataType.BOOL
    terms = (Mask(mask, (0, float("-inf")) if is_condition else None),) if mask else ()
    # The operator gives zeros for a query that sees no key.
    hidden = masks.Masks(terms, bool(attribute(node, "is_causal")), is_guarded=True)
    scale = attribute(node, "scale", depth[0] ** -0.5)
    query, key, value = node.inputs[:3]
    return Found(query, key, value, False, scale, hidden, node.outputs[0])


def _written_out(node: ir.Node) -> Found | None:
    if (match := attention.match(node)) is None:
        return None
    shared = grouped_query.sources(match)
    key, value = shared or (match.transposed_key, match.value)
    hidden = masks.Masks(match.masks, is_guarded=match.guarded)
    return Found(match.query, key, value, not shared, match.scale, hidden, node.outputs[0])


def _with_guard(found: Found) -> Found:
    """Take in the Where by which `attention` or `softmax_guard` zeroes a query that sees no key."""
    result = found.result
    for where in (user for user in result.consumers() if graph.is_op(user, "Where")):
        condition, if_true, if_false = where.inputs
        is_for_nan = graph.source(condition, "IsNaN") is result and if_false is result
        if is_for_nan and graph.is_private(result, 2) and graph.scalar(if_true, result) == 0:
            hidden = replace(found.masks, is_guarded=True)
            return replace(found, masks=hidden, result=where.outputs[0])
        is_by_query = fixed_shape(condition)[-1:] == [1] and if_true is result
        keeps_shape = fixed_shape(where.outputs[0]) == fixed_shape(result)
        if is_by_query and keeps_shape and graph.is_private(result) and graph.scalar(if_false) == 0:
            hidden = replace(found.masks, has_keys=condition)
            return replace(found, masks=hidden, result=where.outputs[0])
    return found


def _with_transpose(found: Found) -> Found:
    node = graph.sole_user(found.result, "Transpose")
    if node is None or tuple(graph.permutation(node)) != _HEADS_FIRST:
        return found
    return replace(found, result=node.outputs[0], is_result_transposed=True)


def _lower(node: ir.Node, found: Found, lowering: Lowering) -> Attention:
    def heads(value: Value) -> View:
        return lowering.operand(value, _suits).transposed(0, 1, -2, -1)

    out, key = lowering.result(found.result), found.key
    if found.is_key_transposed:
        assert key is not None
        key = lowering.transposed(key, 0, 1, 3, 2)
    queries, keys, values = heads(found.query), heads(key), heads(found.value)
    if queries.shape[0] != keys.shape[0] or keys.shape[:3] != values.shape[:3]:
        raise Unsuited
    scores, by_lengths = (*queries.shape[:3], keys.shape[2]), is_marked(node, _BY_LENGTHS)
    return Attention(
        query=queries,
        key=keys,
        value=values,
        scale=float(found.scale),
        **masks.lower(found.masks, scores, lowering, by_lengths=by_lengths),
        out=out.transposed(*_HEADS_FIRST) if found.is_result_transposed else out,
        scratch=lowering.temporary("uint8", LIBRARY_SCRATCH_BYTES),
    )


def _suits(view: View) -> bool:
    """cuDNN takes any strides that are whole words, but for none at all."""
    return view.has_whole_words and all(view.strides)


PASS = Kernel(
    name="cudnn_attention",
    help="Run attention by cuDNN",
    gpu=Prior.LIKELY,
    library="cuDNN",
    least_capability=80,
    goes_with=("split_attention=off", "attention=off", "causal_mask=off", "split_batch=off"),
    match=_match,
)
BY_LENGTHS = Kernel(
    name="cudnn_padded_attention",
    help="Run attention by cuDNN, with a mask that is an input read as lengths",
    gpu=Prior.LIKELY,
    library="cuDNN",
    least_capability=80,
    goes_with=("split_attention=off", "attention=off"),
    match=_match_padded,
    replace=partial(mark, how=_BY_LENGTHS),
)
