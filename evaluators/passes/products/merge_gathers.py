"""Looks up many embedding tables, whose rows are then joined, with one Gather.

The tables are stacked, and each index is moved by the rows above its own table. An index that is
outside its table is moved past the whole stack, so that it is still an error.
"""

from dataclasses import dataclass
from itertools import groupby

import numpy as np
import onnx_ir as ir

from routetune.evaluators.model import graph
from routetune.evaluators.model.tensors import Array
from routetune.evaluators.passes.base import Pattern
from routetune.evaluators.passes.traits import Prior

_LEAST_TABLES = 4
_MOST_BYTES = 1 << 30  # One tensor must fit in an ONNX message.


@dataclass(frozen=True)
class _Lookup:
    """One row of a constant table for each sample."""

    table: Array
    indices: ir.Value


def _lookup(part: graph.Value) -> _Lookup | None:
    """The operand is the rows as they come, or with an axis of one between samples and channels."""
    unsqueeze = graph.sole_producer(part, "Unsqueeze", "Reshape")
    gather = graph.sole_producer(unsqueeze.inputs[0] if unsqueeze else part, "Gather")
    if gather is None or graph.attribute(gather, "axis", 0) != 0:
        return None
    table, indices = graph.weights(gather.inputs[0]), gather.inputs[1]
    if table is None or table.ndim != 2 or indices is None or graph.rank(indices) != 1:
        return None
    is_in_rows = graph.sizes(part)[1:] in ([table.shape[1]], [1, table.shape[1]])
    return _Lookup(table, indices) if is_in_rows else None


def _kind(lookup: _Lookup | None) -> tuple[int, ir.DataType | None] | None:
    return (lookup.table.shape[1], lookup.indices.dtype) if lookup else None


def _match(node: ir.Node) -> tuple[ir.Node, int, list[_Lookup]] | None:
    """A Concat, a place among its operands, and the lookups that give them from there on."""
    rank = graph.rank(node.outputs[0]) if graph.is_op(node, "Concat") else None
    if not rank or graph.attribute(node, "axis") % rank != 1:
        return None
    start = 0
    for _, alike in groupby(map(_lookup, node.inputs), _kind):
        run = list(alike)
        lookups = [each for each in run if each]
        fits = sum(each.table.nbytes for each in lookups) <= _MOST_BYTES
        if len(lookups) >= _LEAST_TABLES and fits and lookups[0].indices.dtype:
            return node, start, lookups
        start += len(run)
    return None


def _replace(match: tuple[ir.Node, int, list[_Lookup]]) -> None:
    node, start, lookups = match
    writer = graph.Writer(node, "merged")
    dtype = (lookups[0].indices.dtype or ir.DataType.INT64).numpy()
    edges = np.cumsum([0, *(len(each.table) for each in lookups)])
    columns = [writer.reshape(each.indices, -1, 1) for each in lookups]
    indices = writer.op("Concat", *columns, axis=1)
    counts_from_end = writer.op("Less", indices, writer.constant(0, dtype))
    ends, starts = writer.constant(edges[1:], dtype), writer.constant(edges[:-1], dtype)
    moved = writer.op("Add", indices, writer.op("Where", counts_from_end, ends, starts))
    is_inside = writer.op(
        "And", writer.op("GreaterOrEqual", moved, starts), writer.op("Less", moved, ends)
    )
    indices = writer.op("Where", is_inside, moved, writer.constant(edges[-1], dtype))
    table = np.concatenate([each.table for each in lookups])
    rows = writer.op("Gather", writer.constant(table), indices)
    if graph.rank(node.outputs[0]) == 2:
        rows = writer.reshape(rows, -1, len(lookups) * table.shape[1])
    parts = [*node.inputs[:start], rows, *node.inputs[start + len(lookups) :]]
    writer.replace(node.outputs[0], writer.op("Concat", *parts, axis=1))


PASS = Pattern(
    name="merge_gathers",
    help="Look up many embedding tables with one Gather",
    order=250,
    gpu=Prior.LIKELY,
    cpu=Prior.ON_REQUEST,
    match=_match,
    replace=_replace,
)
