"""Cuts attention over many queries into pieces with fewer.

Each query attends to the keys by itself, so the pieces give the same rows. With many heads and
many queries, TensorRT-RTX 1.4 picks a kernel that runs on only 28 of a GPU's multiprocessors.
For the pieces it picks one that runs on all of them.
"""

import math
from dataclasses import dataclass
from itertools import pairwise

import onnx_ir as ir

from routetune.evaluators.model import graph, symbols
from routetune.evaluators.model.graph import Value, Writer
from routetune.evaluators.passes.attention import attention, causal_mask
from routetune.evaluators.passes.attention.softmax_guard import zero_where_nan
from routetune.evaluators.passes.base import Pattern
from routetune.evaluators.passes.traits import Prior

# The slow kernel was not seen with fewer heads over the whole batch, or with fewer queries.
_LEAST_HEADS = 12
_LEAST_QUERIES = 641
_QUERIES_IN_A_PIECE = 512


@dataclass(frozen=True)
class _Match:
    """Attention, with the sizes that decide how it is cut."""

    found: attention.Match
    queries: int
    keys: int

    @property
    def pieces(self) -> int:
        return math.ceil(self.queries / _QUERIES_IN_A_PIECE)


def _match(node: ir.Node) -> _Match | None:
    found = attention.match(node) or attention.match(node, rank=3)
    if found is None:
        return None
    *leading, queries, _ = symbols.sizes(found.query)
    keys = symbols.sizes(found.value)[-2]
    if not queries or not keys or queries < _LEAST_QUERIES:
        return None
    heads = math.prod(size or _LEAST_HEADS for size in leading)  # An open batch may be large.
    match = _Match(found, queries, keys)
    # TensorRT fuses no attention that has an axis of one head. As a batch, it has none.
    is_unfused = leading[1:] == [1] and _suits_a_batch(match)
    return match if heads >= _LEAST_HEADS or is_unfused else None


def _attend(
    writer: Writer, found: attention.Match, operands: list[Value], masks: list[Value]
) -> ir.Value:
    query, transposed_key, value = operands
    dtype = (found.node.outputs[0].dtype or ir.DataType.FLOAT).numpy()
    scores = writer.op("MatMul", query, transposed_key)
    scores = writer.op("Mul", scores, writer.constant(found.scale, dtype))
    for mask in masks:
        scores = writer.op("Add", scores, mask)
    result = writer.op("MatMul", writer.op("Softmax", scores, axis=-1), value)
    if found.guarded:
        return zero_where_nan(writer, result, dtype)
    return result


def _side_by_side(writer: Writer, match: _Match) -> ir.Value:
    """Attention for each piece. This copies the result once."""
    found = match.found
    is_causal = len(found.masks) == 1 and causal_mask.is_causal(found.masks[0], match.queries)
    edges = [match.queries * number // match.pieces for number in range(match.pieces + 1)]
    terms = [(mask.term(writer), symbols.sizes(mask.value)) for mask in found.masks]
    results = []
    for start, end in pairwise(edges):
        key, value = found.transposed_key, found.value
        masks = [_rows(writer, *term, start, end) for term in terms]
        if is_causal:  # No query of the piece sees a later key.
            key, value = writer.slice(key, -1, 0, end), writer.slice(value, -2, 0, end)
            masks = [writer.slice(mask, -1, 0, end) for mask in masks]
        query = writer.slice(found.query, -2, start, end)
        results.append(_attend(writer, found, [query, key, value], masks))
    return writer.op("Concat", *results, axis=-2)


def _rows(writer: Writer, mask: Value, sizes: list[int | None], start: int, end: int) -> Value:
    is_same_for_all = sizes[-2:-1] in ([], [1])
    return mask if is_same_for_all else writer.slice(mask, -2, start, end)


def _as_a_batch(writer: Writer, match: _Match) -> ir.Value:
    """One attention, with the pieces in its batch. This copies the keys and values for each."""
    found = match.found
    heads, _, depth = (size or 0 for size in symbols.sizes(found.query)[1:])
    value_depth = symbols.sizes(found.value)[3] or 0
    # Tokens go before heads, as the projections made them, so that these Transposes cancel.
    query = writer.transpose(found.query, 0, 2, 1, 3)
    key = _repeated(
        writer, match, writer.transpose(found.transposed_key, 0, 3, 1, 2), heads * depth
    )
    value = _repeated(writer, match, writer.transpose(found.value, 0, 2, 1, 3), heads * value_depth)
    queries = match.queries // match.pieces
    operands: list[Value]
    if heads == 1:
        key = writer.transpose(writer.reshape(key, -1, match.keys, depth), 0, 2, 1)
        value = writer.reshape(value, -1, match.keys, value_depth)
        operands = [writer.reshape(query, -1, queries, depth), key, value]
        result = _attend(writer, found, operands, [])
        return writer.reshape(result, -1, 1, match.queries, value_depth)
    operands = [
        writer.transpose(writer.reshape(query, -1, queries, heads, depth), 0, 2, 1, 3),
        writer.transpose(writer.reshape(key, -1, match.keys, heads, depth), 0, 2, 3, 1),
        writer.transpose(writer.reshape(value, -1, match.keys, heads, value_depth), 0, 2, 1, 3),
    ]
    result = writer.transpose(_attend(writer, found, operands, []), 0, 2, 1, 3)
    result = writer.reshape(result, -1, match.queries, heads, value_depth)
    return writer.transpose(result, 0, 2, 1, 3)


def _repeated(writer: Writer, match: _Match, tokens: ir.Value, width: int) -> ir.Value:
    """The keys or the values, once for each piece."""
    tokens = writer.reshape(tokens, -1, 1, match.keys, width)
    return writer.op("Expand", tokens, writer.integers(1, match.pieces, 1, 1))


def _suits_a_batch(match: _Match) -> bool:
    query, value = symbols.sizes(match.found.query), symbols.sizes(match.found.value)
    if match.found.masks or len(query) != 4 or None in (*query[1:], *value[1:]):
        return False
    copies_little = match.pieces * match.keys <= 2 * match.queries
    return copies_little and match.queries % match.pieces == 0


def _replace(match: _Match) -> None:
    writer = graph.Writer(match.found.node, "pieces")
    write = _as_a_batch if _suits_a_batch(match) else _side_by_side
    writer.replace(match.found.node.outputs[0], write(writer, match))


PASS = Pattern(
    name="split_attention",
    help="Cut attention over many queries into pieces",
    order=130,
    gpu=Prior.LIKELY,
    cpu=Prior.ON_REQUEST,
    match=_match,
    replace=_replace,
    needs_sizes=True,
    needs_symbols=True,
)
