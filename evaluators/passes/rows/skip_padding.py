"""Computes an encoder's products, norms and activations only at the positions that are not padding.

Those operators treat each position alone, so they run on the batch's real tokens laid end to end.
All others, attention among them, get the batch back in its own shape. Padding is whatever the
model's own attention mask hides from every query, so nothing is assumed of the inputs.

Approximate: a padded position then holds a copy of the real one before it. That shows only in an
output which has a value for each position, or in a model that reads its padding some other way.
"""

from functools import reduce

import numpy as np
import onnx_ir as ir

from routetune.evaluators.model import graph, symbols
from routetune.evaluators.passes.attention.scores import HIDDEN_BELOW, Mask, Reader
from routetune.evaluators.passes.base import Pattern
from routetune.evaluators.passes.rows import position_wise
from routetune.evaluators.passes.rows.skipped_padding import is_packing, require_gated
from routetune.evaluators.passes.traits import Prior


def _match(node: ir.Node) -> tuple[tuple[Mask, ...], list[ir.Node]] | None:
    """At an encoder's first self-attention: its masks, and the nodes that can skip padding."""
    masks, axes = self_attention(node)
    if not masks or node.graph is None:
        return None
    needed_for_masks = _ancestors([mask.value for mask in masks])
    if not _reads_input_values(masks) or any(map(is_packing, node.graph)):
        return None
    nodes = position_wise.find(node.graph, axes, needed_for_masks)
    return (masks, nodes) if any(each.op_type == "MatMul" for each in nodes) else None


def self_attention(node: ir.Node) -> tuple[tuple[Mask, ...], symbols.Dims]:
    """Its masks, and the dimensions of its batch and its tokens. No masks for any other node."""
    if graph.is_op(node, "Attention") and (mask := graph.operand(node, 3)):
        query, key = (_batch_and_tokens(symbols.dims(each)) for each in node.inputs[:2])
        fills = (0.0, -np.inf) if mask.dtype == ir.DataType.BOOL else None
        masks: tuple[Mask, ...] = (Mask(graph.past(mask, "Expand"), fills),)
    elif scores := next(Reader().scores(node), None):
        query, key = symbols.dims(scores.query)[::2], symbols.dims(scores.transposed_key)[::3]
        masks = scores.masks
    else:
        return (), []
    return (masks, query) if len(query) == 2 and symbols.same(query, key) else ((), [])


def _batch_and_tokens(dims: symbols.Dims) -> symbols.Dims:
    return dims[:1] + dims[-2:-1]


def _ancestors(values: list[graph.Value], *, through_shapes: bool = True) -> set[ir.Node]:
    found: set[ir.Node] = set()
    waiting = [value.producer() for value in values if value is not None]
    while waiting:
        node = waiting.pop()
        if node and node not in found and (through_shapes or not graph.is_op(node, "Shape")):
            found.add(node)
            waiting += node.predecessors()
    return found


def _reads_input_values(masks: tuple[Mask, ...]) -> bool:
    """A mask that follows from shapes alone, as a causal one does, marks no padding."""
    values = [mask.value for mask in masks]
    values += [each for node in _ancestors(values, through_shapes=False) for each in node.inputs]
    return any(value is not None and value.is_graph_input() for value in values)


def _replace(match: tuple[tuple[Mask, ...], list[ir.Node]]) -> None:
    masks, nodes = match
    first, inside = nodes[0], set(nodes)
    writer = graph.Writer(first, "skip_padding")
    to_packed, to_padded = _indices(writer, masks, position_wise.varying_inputs(first)[0])
    packed: dict[ir.Value, ir.Value] = {}
    for node in nodes:
        for value in position_wise.varying_inputs(node):
            if value.producer() not in inside:
                if value not in packed:
                    packed[value] = _gathered(writer, value, to_packed)
                    _declare_packed(packed[value], value)
                node.replace_input_with(node.inputs.index(value), packed[value])
    for value in (value for node in nodes for value in node.outputs):
        _unpack_for_others(writer, value, to_padded, inside)
        _declare_packed(value, value)
    writer.graph.sort()


def _gathered(writer: graph.Writer, value: ir.Value, indices: ir.Value) -> ir.Value:
    result = writer.op("GatherND", value, indices)
    result.type = value.type
    return result


def _declare_packed(packed: ir.Value, padded: ir.Value) -> None:
    """ONNX Runtime fuses some operators only where it knows their shapes."""
    packed.shape = ir.Shape([1, "real_tokens", (symbols.sizes(padded) or [None])[-1]])


def _unpack_for_others(
    writer: graph.Writer, value: ir.Value, indices: ir.Value, inside: set[ir.Node]
) -> None:
    others = [(user, slot) for user, slot in value.uses() if user not in inside]
    if not others and not value.is_graph_output():
        return
    padded = _gathered(writer, value, indices)
    padded.shape = value.shape
    for user, slot in others:
        user.replace_input_with(slot, padded)
    if value.is_graph_output():
        outputs = writer.graph.outputs
        outputs[:] = [padded if each is value else each for each in outputs]
        value.name, padded.name = f"{padded.name}_packed", value.name


def _indices(
    writer: graph.Writer, masks: tuple[Mask, ...], tokens: ir.Value
) -> tuple[ir.Value, ir.Value]:
    """For GatherND: from [batch, tokens] to [1, real tokens], and back."""
    op, integers = writer.op, writer.integers
    shape = writer.slice(op("Shape", tokens), 0, 0, 2)
    total = reduce(writer.plus, (mask.term(writer) for mask in masks))
    bound = op("Cast", writer.constant(HIDDEN_BELOW), to=int(tokens.dtype or ir.DataType.FLOAT))
    is_seen = op("Greater", total, bound)
    seen = op("Expand", op("Cast", is_seen, to=ir.DataType.INT64), integers(1, 1, 1, 1))
    readers = op("Expand", op("ReduceSum", seen, integers(1, 2), keepdims=0), shape)
    # Each row keeps its first position, so that one which is all padding has a value to copy.
    position = op("CumSum", op("Expand", integers(1), shape), writer.constant(1, np.int64))
    is_real = op("Or", op("Greater", readers, integers(0)), op("Equal", position, integers(1)))
    to_packed = op("Unsqueeze", writer.transpose(op("NonZero", is_real), 1, 0), integers(0))
    counted = writer.reshape(op("Cast", is_real, to=ir.DataType.INT64), -1)
    place = op("Sub", op("CumSum", counted, writer.constant(0, np.int64)), integers(1))
    place = op("Unsqueeze", op("Reshape", place, shape), integers(2))
    return to_packed, op("Mul", place, integers(0, 1))


PASS = Pattern(
    name="skip_padding",
    help="Compute an encoder only at the positions that are not padding",
    exact=False,
    order=220,
    gpu=Prior.NEVER,
    cpu=Prior.LIKELY,
    match=_match,
    replace=_replace,
    check=require_gated,
    needs_symbols=True,
    forwards=True,
)
