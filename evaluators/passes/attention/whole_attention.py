"""Writes attention, with the cutting into heads and the joining, as one Attention.

The operator is defined as that formula, over Q, K and V of [batch, tokens, width]. On a CPU, ONNX
Runtime runs it in half the time of its own MultiHeadAttention, and needs no Transpose around it.
"""

from dataclasses import dataclass
from functools import reduce

import numpy as np
import onnx_ir as ir

from routetune.evaluators.model import graph, symbols
from routetune.evaluators.model.graph import Value, before_transpose, producer
from routetune.evaluators.passes.attention.scores import Mask, Reader
from routetune.evaluators.passes.attention.softmax_guard import zero_where_nan
from routetune.evaluators.passes.base import Pattern
from routetune.evaluators.passes.traits import Prior

_HEADS_FIRST, _TOKENS_LAST = (0, 2, 1, 3), (0, 2, 3, 1)


@dataclass(frozen=True)
class Match:
    """Attention by the Reshape that joins its heads."""

    node: ir.Node
    operands: list[ir.Value]
    """Q, K and V before they are cut into heads."""
    heads: int
    scale: float
    masks: tuple[Mask, ...]
    guarded: bool


def read(node: ir.Node) -> Match | None:
    """The attention whose heads this node joins, if it does."""
    if not graph.is_op(node, "Reshape") or node.outputs[0].dtype != ir.DataType.FLOAT:
        return None
    heads = _past_idle_reshape(before_transpose(node.inputs[0], *_HEADS_FIRST))
    product = producer(heads, "MatMul")
    if product is None:
        return None
    readings, guarded = Reader().weights(product.inputs[0])
    if (scores := next(readings, None)) is None:
        return None
    query, on_query = Reader().unscaled(before_transpose(scores.query, *_HEADS_FIRST))
    cut = [query, _key(scores.transposed_key), before_transpose(product.inputs[1], *_HEADS_FIRST)]
    operands = [whole for each in cut if (whole := _uncut(each))]
    if len(operands) < 3 or not _shapes_fit(operands, cut, node.outputs[0]):
        return None
    width, depth = symbols.sizes(operands[0])[2], symbols.sizes(query)[3]
    assert width and depth
    scale = scores.scale * on_query
    if scale <= 0:
        return None
    return Match(node, operands, width // depth, scale, scores.masks, guarded)


def _past_idle_reshape(value: Value) -> Value:
    earlier = graph.past(value, "Reshape")
    return earlier if symbols.same(symbols.dims(earlier), symbols.dims(value)) else value


def _key(transposed: Value) -> Value:
    """The newer PyTorch exporter swaps K's last two axes as Reshape, Transpose, Reshape."""
    inner = producer(before_transpose(graph.source(transposed, "Reshape"), 0, 2, 1), "Reshape")
    if inner is None:
        return before_transpose(transposed, *_TOKENS_LAST)
    before, flat, after = map(symbols.dims, (inner.inputs[0], inner.outputs[0], transposed))
    is_swap = symbols.same(before[2:], flat[1:]) and symbols.same(before[2:], after[:1:-1])
    return before_transpose(inner.inputs[0], *_HEADS_FIRST) if is_swap else None


def _uncut(heads: Value) -> Value:
    """The input of a Reshape that only splits the last of three axes."""
    whole = graph.source(heads, "Reshape")
    before, after = symbols.dims(whole), symbols.dims(heads)
    if (len(before), len(after)) != (3, 4) or not symbols.same(before[:2], after[:2]):
        return None
    return whole if isinstance(before[2], int) and isinstance(after[3], int) else None


def _shapes_fit(operands: list[ir.Value], cut: list[Value], result: ir.Value) -> bool:
    """MatMul would broadcast one batch or one head of keys, which the operator does not."""
    query, key, value = map(symbols.dims, operands)
    is_one_depth = len({symbols.dims(each)[3] for each in cut}) == 1
    keeps_shape = symbols.same(query, symbols.dims(result))
    return is_one_depth and keeps_shape and key == value and query[::2] == key[::2]


def _replace(match: Match) -> None:
    writer = graph.Writer(match.node, "whole_attention")
    inputs: list[Value] = list(match.operands)
    if match.masks:
        inputs.append(_mask(match, writer))
    heads = {"q_num_heads": match.heads, "kv_num_heads": match.heads}
    result = writer.op("Attention", *inputs, scale=match.scale, **heads)
    if match.guarded:
        result = zero_where_nan(writer, result, np.float32)
    writer.replace(match.node.outputs[0], result)


def _mask(match: Match, writer: graph.Writer) -> ir.Value:
    """Runtimes want four axes, with the last two in full."""
    total = reduce(writer.plus, (m.term(writer) for m in match.masks))
    query, key = (writer.slice(writer.op("Shape", each), 0, 1, 2) for each in match.operands[:2])
    shape = writer.op("Concat", writer.integers(1, 1), query, key, axis=0)
    return writer.op("Expand", total, shape)


PASS = Pattern(
    name="whole_attention",
    help="Fuse attention with the cutting into heads and the joining",
    order=190,
    gpu=Prior.NEVER,
    cpu=Prior.LIKELY,
    match=read,
    replace=_replace,
    opset=23,
    needs_symbols=True,
)
