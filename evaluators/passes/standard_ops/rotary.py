"""Rotary position embeddings."""

import numpy as np
import onnx_ir as ir

from routetune.evaluators.model import graph
from routetune.evaluators.passes.standard_ops.writer import END, NodeWriter


def rotary_embedding(writer: NodeWriter) -> dict[int, ir.Value] | None:
    """ONNX Runtime's operator, whose inputs are in another order than the standard one's."""
    source, positions, cos, sin = writer.operands(4)
    known = ("interleaved", "num_heads", "rotary_embedding_dim", "scale")
    if not writer.has_only(4, *known) or writer.attribute("scale", 1) != 1 or not pairs(cos):
        return None
    has_heads = graph.rank(source) == 4
    if not has_heads:
        heads = writer.attribute("num_heads")
        layout = (heads, -1) if heads else (-1, 2 * pairs(cos))
        source = writer.split_heads(source, *layout)
    if graph.rank(positions) in (0, 1):  # It is the first token's position.
        offsets = writer.unsqueeze(writer.count_up(None, writer.size(source, 2)), 0)
        positions = writer.op("Add", offsets, positions)
    # The operator refuses a negative position, which a Gather would count from the end.
    is_negative = writer.op("Less", positions, writer.integers(0))
    positions = writer.op("Where", is_negative, writer.size(cos, 0), positions)
    result = rotated(writer, source, positions, cos, sin, writer.attribute("interleaved"))
    return {0: result if has_heads else writer.join_heads(result)}


def pairs(table: graph.Value) -> int:
    """How many pairs of a head's channels a table of cosines turns. Zero if it does not say."""
    return (graph.sizes(table) or [0])[-1] or 0


def rotated(
    writer: NodeWriter,
    heads: graph.Value,
    positions: graph.Value,
    cos: graph.Value,
    sin: graph.Value,
    is_interleaved: bool,
) -> ir.Value:
    """Turn [batch, heads, tokens, depth] by its [batch, tokens] positions. Later channels stay."""
    half = pairs(cos)
    cos, sin = (writer.unsqueeze(writer.op("Gather", each, positions), 1) for each in (cos, sin))
    spans = (
        [(0, 2 * half, 2), (1, 2 * half, 2)]
        if is_interleaved
        else [(0, half, 1), (half, 2 * half, 1)]
    )
    first, second = (
        writer.op("Slice", heads, *map(writer.integers, (start, end, 3, step)))
        for start, end, step in spans
    )
    parts = (
        writer.op("Sub", writer.op("Mul", first, cos), writer.op("Mul", second, sin)),
        writer.op("Add", writer.op("Mul", first, sin), writer.op("Mul", second, cos)),
    )
    turned = writer.op("Concat", *parts, axis=3)
    if is_interleaved:
        order = np.arange(2 * half).reshape(2, half).T.ravel()
        turned = writer.op("Gather", turned, writer.constant(order, np.int64), axis=3)
    return writer.op("Concat", turned, writer.slice(heads, 3, 2 * half, END), axis=3)
