"""Computes the attention of a decoder's step as Mul and ReduceSum.

With one query, attention only streams the cache. TensorRT's fused kernel does that with one block
for each head, after a copy that repeats shared heads. Two reductions read the cache where it lies,
on the whole GPU.

A prompt keeps the model's own attention. Two Slices choose between the results, as in `matvec`.
"""

from dataclasses import dataclass

import onnx_ir as ir

from routetune.evaluators.model import graph, symbols
from routetune.evaluators.passes.attention import attention, grouped_query
from routetune.evaluators.passes.attention.softmax_guard import zero_where_nan
from routetune.evaluators.passes.base import Pattern
from routetune.evaluators.passes.decoder import matvec
from routetune.evaluators.passes.traits import Prior

TRANSPOSED_VALUES = "/step_values"
"""Ends the name of the Transpose that turns a cache's slots into rows."""


@dataclass(frozen=True)
class _Match:
    """Attention over a cache. The keys and values are as the cache has them, without repeats."""

    found: attention.Match
    key: ir.Value
    value: ir.Value
    cache: matvec.Cache


def _match(node: ir.Node) -> _Match | None:
    found = attention.match(node)
    if found is None or node.graph is None or (cache := matvec.cache_of(node.graph)) is None:
        return None
    if repeated := grouped_query.sources(found):
        key, value = (graph.source(each, "Unsqueeze", "Reshape") for each in repeated)
    else:
        key, value = graph.before_transpose(found.transposed_key, 0, 1, 3, 2), found.value
    if key is None or value is None or not (_is_present(key) and _is_present(value)):
        return None
    sizes = [size for each in (found.query, key, value) for size in symbols.sizes(each)[1::2]]
    return None if None in sizes else _Match(found, key, value, cache)


def _is_present(value: ir.Value) -> bool:
    return value.is_graph_output() and graph.rank(value) == 4


def _replace(match: _Match) -> None:
    node = match.found.node
    writer = graph.Writer(node, "step")
    queries = writer.op("Shape", match.found.query, start=2, end=3)
    cut = writer.op("Cast", matvec.is_step(writer, queries, match.cache), to=ir.DataType.INT64)
    zero, axis = writer.integers(0), writer.integers(2)
    one = writer.op("Slice", _attended(writer, match), zero, cut, axis)
    whole = writer.op("MatMul", *node.inputs)
    whole.type, whole.shape = node.outputs[0].type, node.outputs[0].shape
    # A mask can hide the result's length from TensorRT, but not that this Slice is empty.
    many = writer.op("Slice", whole, cut, queries, axis)
    writer.replace(node.outputs[0], writer.op("Concat", one, many, axis=2))


def _attended(writer: graph.Writer, match: _Match) -> ir.Value:
    """The result for the first query, as [batch, heads, 1, depth]."""
    found, two, last = match.found, writer.integers(2), writer.integers(4)
    _, heads, _, depth = (size or 0 for size in symbols.sizes(found.query))
    shared = symbols.sizes(match.key)[1] or 0
    dtype = (match.value.dtype or ir.DataType.FLOAT).numpy()
    query = writer.op(
        "Mul", writer.slice(found.query, 2, 0, 1), writer.constant(found.scale, dtype)
    )
    query = writer.reshape(query, 0, shared, heads // shared, 1, depth)
    products = writer.op("Mul", query, writer.op("Unsqueeze", match.key, two))
    scores = writer.reshape(writer.op("ReduceSum", products, last, keepdims=0), 0, heads, 1, -1)
    for mask in found.masks:
        term, has_rows = mask.term(writer), len(symbols.sizes(mask.value)) > 1
        scores = writer.op("Add", scores, writer.slice(term, -2, 0, 1) if has_rows else term)
    rows = writer.transpose(match.value, 0, 1, 3, 2)
    if swap := rows.producer():
        swap.name = f"{swap.name}{TRANSPOSED_VALUES}"
    rows = writer.op("Unsqueeze", rows, two)
    weights = writer.op("Softmax", scores, axis=-1)
    terms = writer.op("Mul", writer.reshape(weights, 0, shared, heads // shared, 1, -1), rows)
    mixed = writer.op("ReduceSum", terms, writer.integers(4), keepdims=0)
    if found.guarded:
        mixed = zero_where_nan(writer, mixed, dtype)
    return writer.reshape(mixed, 0, heads, 1, symbols.sizes(match.value)[3] or 0)


PASS = Pattern(
    name="step_attention",
    help="Multiply and sum where attention has one query, as in a decoder's step",
    order=160,
    gpu=Prior.LIKELY,
    cpu=Prior.ON_REQUEST,
    match=_match,
    replace=_replace,
    opset=15,
    needs_symbols=True,
)
