"""Replaces the Concats that extend a cache by a scatter into pages and a gather from them."""

import numpy as np
import onnx_ir as ir

from routetune.evaluators.model import graph
from routetune.evaluators.model.paged_cache import (
    MASK_COLUMNS,
    OLD_TOKENS,
    PAGE_TOKENS,
    READ_BLOCKS,
    WRITE_SLOTS,
)
from routetune.evaluators.passes.decoder.paged_cache import attending
from routetune.evaluators.passes.decoder.static_cache import scatter

_MASK_SLOT = 3


def apply(top: ir.Graph) -> bool:
    """Rewrite the whole cache, if its attention was fused. Return whether it was."""
    fused = [node for node in top if attending.is_fused(node)]
    found = scatter.extensions(top) if fused else []
    if not found or (shape := found[0].past.shape) is None:
        return False
    rows, heads, old, _ = shape
    added = [
        ir.val(READ_BLOCKS, ir.DataType.INT64, ir.Shape([rows, heads, "pages_read"])),
        ir.val(WRITE_SLOTS, ir.DataType.INT64, ir.Shape([rows, heads, "tokens_written", 2])),
        ir.val(MASK_COLUMNS, ir.DataType.INT64, ir.Shape([rows, 1, 1, "slots_read"])),
        ir.val(OLD_TOKENS, ir.DataType.UINT8, ir.Shape([rows, old])),
    ]
    top.inputs.extend(added)
    blocks, slots, columns, old_tokens = added
    for each in found:
        for reader in [node for node in each.past.consumers() if graph.is_op(node, "Shape")]:
            _read_old_shape(reader, old_tokens)
        _page(each, blocks, slots)
    gathered: dict[graph.Value, ir.Value] = {}
    for node in fused:
        if (mask := node.inputs[_MASK_SLOT]) not in gathered:
            gathered[mask] = _in_the_order_read(graph.Writer(node, "columns"), mask, columns)
        node.replace_input_with(_MASK_SLOT, gathered[mask])
    return True


def _page(extension: scatter.Extension, blocks: ir.Value, slots: ir.Value) -> None:
    """ScatterND copies nothing where its output is bound to its input's memory."""
    past, concat = extension.past, extension.concat
    writer, (_, heads, _, depth) = graph.Writer(concat, "paged"), graph.sizes(past)
    past.type, past.shape = concat.outputs[0].type, ir.Shape(["blocks", PAGE_TOKENS, depth])
    pool = writer.op("ScatterND", past, slots, concat.inputs[1])
    pool.type, pool.shape = past.type, past.shape
    read = writer.reshape(writer.op("Gather", pool, blocks), 0, heads or 0, -1, depth or 0)
    scatter.hand_over(extension, pool, read)


def _read_old_shape(reader: ir.Node, old_tokens: ir.Value) -> None:
    """Give a Shape of the past the sizes that it had before."""
    writer, (_, heads, _, depth) = graph.Writer(reader, "paged"), graph.sizes(reader.inputs[0])
    rows, old = (writer.op("Shape", old_tokens, start=n, end=n + 1) for n in (0, 1))
    sizes = [rows, writer.integers(heads or 0), old, writer.integers(depth or 0)]
    asked = sizes[graph.attribute(reader, "start") : graph.attribute(reader, "end")]
    writer.replace(reader.outputs[0], writer.op("Concat", *asked, axis=0))


def _in_the_order_read(writer: graph.Writer, mask: graph.Value, columns: ir.Value) -> ir.Value:
    hidden = writer.op("CastLike", writer.constant(-np.inf, np.float32), mask)
    widened = writer.op("Pad", mask, writer.integers(0, 0, 0, 0, 0, 0, 0, 1), hidden)
    shape = writer.op("Concat", writer.op("Shape", mask, end=3), writer.integers(1), axis=0)
    return writer.op("GatherElements", widened, writer.op("Expand", columns, shape), axis=3)
