"""Writes x × cos + rotate_half(x) × sin as one RotaryEmbedding, in place of seven small steps.

The operator takes one angle for each pair of channels. Exporters write each angle twice, once for
each half of a head, so the rewrite applies only where the two halves are seen to be the same.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import onnx_ir as ir

from routetune.evaluators.model import graph, symbols
from routetune.evaluators.model.graph import Value, both_orders, producer
from routetune.evaluators.passes.base import Pattern
from routetune.evaluators.passes.traits import Load, Prior

_HALF = "routetune.rotary_half"
_KEEP_THE_LAST_AXIS = ("Cos", "Sin", "Cast", "Identity", "Unsqueeze")


@dataclass(frozen=True)
class Rotation:
    """A rotation of [batch, heads, tokens, depth]."""

    node: ir.Node
    source: ir.Value
    cos: ir.Value
    sin: ir.Value


def readings(node: ir.Node) -> Iterator[Rotation]:
    """Each way to read the node as the end of a rotation, whatever its tables hold."""
    for plain, turned in both_orders(node if graph.is_op(node, "Add") else None):
        for source, cos in both_orders(producer(plain, "Mul")):
            for rotated, sin in both_orders(producer(turned, "Mul")):
                if source and cos and sin and _is_rotated(rotated, source):
                    yield Rotation(node, source, cos, sin)


def _match(node: ir.Node) -> Rotation | None:
    """All heads must share the tables."""
    suiting = (r for r in readings(node) if _suits(r.cos, r.source) and _suits(r.sin, r.source))
    return next(suiting, None)


def _is_rotated(value: Value, source: ir.Value) -> bool:
    """Whether it is the source's second half negated, and then its first."""
    concat, sizes = producer(value, "Concat"), symbols.sizes(source)
    if concat is None or len(concat.inputs) != 2 or graph.attribute(concat, "axis") not in (-1, 3):
        return False
    negation, depth = producer(concat.inputs[0], "Neg"), sizes[3] if len(sizes) == 4 else None
    if negation is None or not depth or depth % 2:
        return False
    halves = [_channels(each, source, depth) for each in (concat.inputs[1], negation.inputs[0])]
    return halves == [range(depth // 2), range(depth // 2, depth)]


def _channels(value: Value, source: ir.Value, depth: int) -> range | None:
    """Those of the source that a Slice of its last axis keeps."""
    cut = producer(value, "Slice")
    if cut is None or cut.inputs[0] is not source:
        return None
    start, end, axis = (graph.scalar(graph.operand(cut, slot)) for slot in (1, 2, 3))
    has_unit_step = graph.operand(cut, 4) is None or graph.scalar(cut.inputs[4]) == 1
    if start is None or end is None or axis not in (-1, 3) or not has_unit_step:
        return None
    return range(depth)[int(start) : int(min(end, depth))]


def _suits(table: ir.Value, source: ir.Value) -> bool:
    own, full = symbols.dims(table), symbols.dims(source)
    return own[1:2] == [1] and symbols.same(own[2:], full[2:]) and _has_equal_halves(table)


def _has_equal_halves(value: Value) -> bool:
    while step := producer(value, *_KEEP_THE_LAST_AXIS, "Mul"):
        operands = [each for each in step.inputs if graph.scalar(each) is None]
        if step.op_type == "Mul" and len(operands) != 1:
            return False
        value = operands[0] if step.op_type == "Mul" else step.inputs[0]
    if twice := producer(value, "Concat"):
        is_last = graph.attribute(twice, "axis") in (-1, (graph.rank(value) or 0) - 1)
        return is_last and len(twice.inputs) == 2 and twice.inputs[0] is twice.inputs[1]
    lookup = producer(value, "Gather")
    rows = graph.weights(lookup.inputs[0]) if lookup else None
    if lookup is None or rows is None or rows.ndim != 2 or graph.attribute(lookup, "axis", 0):
        return False
    first, second = np.array_split(rows, 2, axis=1)
    return np.array_equal(first, second)


def _replace(match: Rotation) -> None:
    writer = graph.Writer(match.node, "rotary")
    cos, sin = (_half(table, match.source, writer) for table in (match.cos, match.sin))
    writer.replace(match.node.outputs[0], writer.op("RotaryEmbedding", match.source, cos, sin))


def _half(table: ir.Value, source: ir.Value, writer: graph.Writer) -> ir.Value:
    """The table as [batch, tokens, depth / 2]. The first layer writes it, and the rest share it."""
    batch, *_, depth = symbols.dims(source)
    known: dict[object, ir.Value] = table.meta.setdefault(_HALF, {})
    if batch is None or batch not in known or known[batch].graph is not writer.graph:
        assert isinstance(depth, int)
        half = writer.op("Squeeze", writer.slice(table, 3, 0, depth // 2), writer.integers(1))
        rows = writer.op("Concat", writer.op("Shape", source, end=1), writer.integers(1, 1), axis=0)
        known[batch] = writer.op("Expand", half, rows)
    return known[batch]


PASS = Pattern(
    name="rotary",
    help="Fuse a written-out rotary position embedding",
    order=150,
    gpu=Prior.NEVER,
    cpu=Prior.LIKELY,
    likely_for=(Load.WEIGHTS,),
    match=_match,
    replace=_replace,
    opset=23,
    needs_symbols=True,
    forwards=True,
)
