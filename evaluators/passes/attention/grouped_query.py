"""Fuses attention whose keys and values are repeated for groups of heads, without the repeats.

Exporters write the repeat as an Expand of [batch, heads, 1, tokens, depth] along its third axis.
Attention takes fewer key heads than query heads, and pairs them in that same order.
"""

from dataclasses import replace

import onnx_ir as ir

from routetune.evaluators.model import graph
from routetune.evaluators.model.graph import Value, producer
from routetune.evaluators.model.symbols import Dims, dims, same
from routetune.evaluators.passes.attention import attention
from routetune.evaluators.passes.base import Pattern
from routetune.evaluators.passes.traits import Load, Prior


def _match(node: ir.Node) -> tuple[attention.Match, Value, Value] | None:
    if (found := attention.match(node)) is None:
        return None
    repeated = sources(found)
    return (found, *repeated) if repeated else None


def sources(found: attention.Match) -> tuple[Value, Value] | None:
    """The keys and values before their repeats, as [batch, heads, 1, tokens, depth]."""
    *leading, depth, tokens = dims(found.transposed_key)
    swap = producer(_before_reshapes(found.transposed_key), "Transpose")
    perm = graph.permutation(swap) if swap else []
    if swap is None or perm not in ([0, 2, 1], [0, 1, 3, 2]):
        return None
    if not same(dims(swap.inputs[0])[-2:], [tokens, depth]):
        return None
    key = _repeated(swap.inputs[0], [*leading, tokens, depth])
    value = _repeated(found.value, dims(found.value))
    return (key, value) if key and value and dims(key)[1] == dims(value)[1] else None


def _before_reshapes(value: Value) -> Value:
    while reshape := producer(value, "Reshape"):
        value = reshape.inputs[0]
    return value


def _repeated(value: Value, shape: Dims) -> Value:
    """The tensor whose heads are repeated to make `value`, when that is seen in this shape."""
    expand = producer(_before_reshapes(value), "Expand")
    before, after = (dims(expand.inputs[0]), dims(expand.outputs[0])) if expand else ([], [])
    if expand is None or len(before) != 5 or len(after) != 5 or before[2] != 1:
        return None
    batch, heads, _, *rows = before
    if not (isinstance(heads, int) and isinstance(shape[1], int) and shape[1] > heads):
        return None
    is_repeat = same(after[:2] + after[3:], [batch, heads, *rows])
    return expand.inputs[0] if is_repeat and same(shape, [batch, shape[1], *rows]) else None


def _replace(match: tuple[attention.Match, Value, Value]) -> None:
    found, *sources = match
    writer = graph.Writer(found.node, "grouped")
    key, value = (_squeezed(source, writer) for source in sources)
    attention.write(replace(found, transposed_key=writer.transpose(key, 0, 1, 3, 2), value=value))


def _squeezed(source: Value, writer: graph.Writer) -> Value:
    """Without the axis for repeats. A runtime may copy the whole cache to add or to drop it."""
    widening = producer(source, "Unsqueeze")
    if widening and graph.scalar(graph.operand(widening, 1)) in (2, -3):
        return widening.inputs[0]
    return writer.op("Squeeze", source, writer.integers(2))


PASS = Pattern(
    name="grouped_query",
    help="Fuse attention without repeating the keys and values that its heads share",
    order=170,
    gpu=Prior.POSSIBLE,
    cpu=Prior.LIKELY,
    likely_for=(Load.WEIGHTS,),
    match=_match,
    replace=_replace,
    opset=23,
    needs_symbols=True,
)
