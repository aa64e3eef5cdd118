"""Attention, with a cache that grows by Concat."""

import numpy as np
import onnx_ir as ir

from routetune.evaluators.model import graph
from routetune.evaluators.passes.standard_ops import rotary
from routetune.evaluators.passes.standard_ops.writer import END, NodeWriter

_MASKED = -30000.0  # Finite in fp16, even when a score is added.
_GROUP_QUERY_ATTRIBUTES = (
    *("num_heads", "kv_num_heads", "scale", "softcap", "local_window_size"),
    *("do_rotary", "rotary_interleaved", "causal"),
)


def group_query(writer: NodeWriter) -> dict[int, ir.Value] | None:
    """Causal attention in which groups of heads share keys and values.

    A cache may be padded on the right, and the new tokens then go into the middle of it. A prompt
    may be padded at its end, since no real token sees that.
    """
    query, key, value, past_key, past_value, last_places, _, cos, sin = writer.operands(9)
    if not writer.has_only(9, *_GROUP_QUERY_ATTRIBUTES) or not writer.attribute("causal", 1):
        return None
    if writer.attribute("do_rotary") and not rotary.pairs(cos):
        return None
    heads, shared = writer.attribute("num_heads"), writer.attribute("kv_num_heads")
    if key is None:
        packed = writer.split_heads(query, heads + 2 * shared)
        spans = (0, heads), (heads, heads + shared), (heads + shared, END)
        query, key, value = (writer.slice(packed, 1, *span) for span in spans)
    else:
        query = writer.split_heads(query, heads)
        key, value = (writer.split_heads(each, shared) for each in (key, value))
    before = writer.size(past_key, 2) if past_key else writer.constant(0, np.int64)
    total = writer.op("Add", before, writer.size(query, 2))
    last = writer.op("Cast", writer.reshape(last_places, -1, 1), to=ir.DataType.INT64)
    first = writer.op("Sub", writer.op("Add", last, writer.integers(1)), writer.size(query, 2))
    first = writer.op("Where", writer.op("Equal", before, writer.integers(0)), before, first)
    positions = writer.op("Add", first, writer.count_up(None, writer.size(query, 2)))
    if writer.attribute("do_rotary"):
        is_interleaved = writer.attribute("rotary_interleaved")
        query, key = (
            rotary.rotated(writer, each, positions, cos, sin, is_interleaved)
            for each in (query, key)
        )
    slots = writer.count_up(None, total)
    moved = writer.op("Add", slots, writer.op("Sub", before, first))
    is_new = writer.op(
        "And", writer.op("GreaterOrEqual", slots, first), writer.op("Less", moved, total)
    )
    sources = writer.unsqueeze(writer.op("Where", is_new, moved, slots), 1, 3)
    key, value = (
        writer.op(
            "GatherElements", each, writer.op("Expand", sources, writer.op("Shape", each)), axis=2
        )
        for each in (_appended(writer, past_key, key), _appended(writer, past_value, value))
    )
    window = writer.attribute("local_window_size", -1)
    bias = _causal_bias(writer, writer.unsqueeze(positions, 1, 3), slots, window)
    repeats = writer.constant(np.arange(heads) // (heads // shared), np.int64)
    keys, values = (writer.op("Gather", each, repeats, axis=1) for each in (key, value))
    return {0: _attended(writer, query, keys, values, bias), 1: key, 2: value}


def multi_head(writer: NodeWriter) -> dict[int, ir.Value] | None:
    """Attention over separate queries, keys and values."""
    *projections, bias, padding, added, past_key, past_value = writer.operands(8)
    if not writer.has_only(8, "num_heads", "scale", "unidirectional", "mask_filter_value"):
        return None
    if any(each is None or graph.rank(each) not in (None, 3) for each in projections):
        return None
    if padding is not None and graph.rank(padding) != 2:
        return None
    if bias is not None:
        values = graph.constant(bias)
        widths = {graph.sizes(each)[-1] for each in projections if graph.rank(each)} - {None}
        if values is None or len(values) % 3 or not widths <= {len(values) // 3}:
            return None
        projections = [*map(writer.plus, projections, map(writer.constant, np.split(values, 3)))]
    heads = writer.attribute("num_heads")
    query, key, value = (writer.split_heads(each, heads) for each in projections)
    key, value = _appended(writer, past_key, key), _appended(writer, past_value, value)
    if padding is not None:
        is_real = writer.unsqueeze(writer.op("Cast", padding, to=ir.DataType.BOOL), 1, 2)
        low = writer.number(max(_MASKED, writer.attribute("mask_filter_value", -10000)))
        added = writer.plus(writer.op("Where", is_real, writer.number(0), low), added)
    if writer.attribute("unidirectional"):
        total = writer.size(key, 2)
        before = writer.op("Sub", total, writer.size(query, 2))
        own = writer.unsqueeze(writer.count_up(before, total), 1)
        added = writer.plus(_causal_bias(writer, own, writer.count_up(None, total), -1), added)
    return {0: _attended(writer, query, key, value, added), 1: key, 2: value}


def _appended(writer: NodeWriter, past: graph.Value, new: graph.Value) -> ir.Value:
    return writer.op("Identity", new) if past is None else writer.op("Concat", past, new, axis=2)


def _causal_bias(writer: NodeWriter, own: ir.Value, slots: ir.Value, window: int) -> ir.Value:
    distance = writer.op("Sub", own, slots)
    is_seen = writer.op("GreaterOrEqual", distance, writer.integers(0))
    if window > 0:
        is_seen = writer.op("And", is_seen, writer.op("Less", distance, writer.integers(window)))
    return writer.op("Where", is_seen, writer.number(0), writer.number(_MASKED))


def _attended(
    writer: NodeWriter, query: graph.Value, key: ir.Value, value: ir.Value, bias: graph.Value
) -> ir.Value:
    if scale := writer.attribute("scale"):
        query = writer.op("Mul", query, writer.number(scale))
    else:
        depth = writer.op("Cast", writer.size(query, 3), to=writer.dtype)
        query = writer.op("Div", query, writer.op("Sqrt", depth))
    scores = writer.op("MatMul", query, writer.transpose(key, 0, 1, 3, 2))
    if cap := writer.attribute("softcap"):
        bounded = writer.op("Tanh", writer.op("Div", scores, writer.number(cap)))
        scores = writer.op("Mul", bounded, writer.number(cap))
    weights = writer.op("Softmax", writer.plus(scores, bias), axis=-1)
    return writer.join_heads(writer.op("MatMul", weights, value))
