"""Reads a whole decoder from its logits back to its tokens.

It is a table of words, perhaps one of positions, and blocks of attention and a feed-forward
network. Each of those begins with a norm, and adds to its own input.
"""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import TypeVar

import onnx_ir as ir

from routetune.evaluators.kernels import activations
from routetune.evaluators.kernels.base import PER_THREAD
from routetune.evaluators.kernels.lowering import Unsuited
from routetune.evaluators.kernels.norms.call import WIDEST
from routetune.evaluators.kernels.paged import parts
from routetune.evaluators.kernels.paged.call import PIECE, TILE_QUERIES
from routetune.evaluators.kernels.paged.parts import Linear, Norm, before_moves, need
from routetune.evaluators.model import graph, symbols
from routetune.evaluators.model.graph import Value, both_orders, producer
from routetune.evaluators.model.static_cache import LENGTH_AXIS, is_past, present_of
from routetune.evaluators.model.steps import IDS, POSITIONS
from routetune.evaluators.model.tensors import Array
from routetune.evaluators.passes.attention import attention, grouped_query, rotary
from routetune.evaluators.passes.attention.scores import Mask

_BY_HEADS = 0, 2, 1, 3
_DEEPEST = 128  # A warp holds a page of one head in its registers.


@dataclass(frozen=True, eq=False)
class Heads:
    """Queries, keys or values: a product, cut into heads, and perhaps normed and rotated."""

    product: Linear
    count: int
    depth: int
    norm: Norm | None
    angles: tuple[ir.Value, ir.Value] | None
    """The cosines and the sines."""


@dataclass(frozen=True, eq=False)
class Attending:
    norm: Norm
    qkv: tuple[Linear, ...]
    queries: Heads
    keys: Heads
    pasts: tuple[str, str]
    scale: float
    masks: tuple[Mask, ...]
    out: Linear


@dataclass(frozen=True, eq=False)
class FeedForward:
    norm: Norm
    up: tuple[Linear, ...]
    """The gate comes first, if there is one."""
    activation: str
    is_gated: bool
    out: Linear


@dataclass(frozen=True, eq=False)
class Stack:
    words: Array
    places: Array | None
    blocks: list[tuple[Attending, FeedForward]]
    norm: Norm
    head: Linear


Branch = TypeVar("Branch", Attending, FeedForward)


def read(top: ir.Graph) -> Stack:
    """Raises `Unsuited` for any other graph. The model's symbols must have been worked out."""
    outputs = {value.name: value for value in top.outputs}
    (head,) = parts.side_by_side(parts.linear(need(outputs.get("logits"))))
    last = need(parts.norm(head.source))
    blocks: list[tuple[Attending, FeedForward]] = []
    pasts = {str(value.name) for value in top.inputs if is_past(str(value.name))}
    x = last.source
    for _ in range(len(pasts) // 2):
        second = _added(x, _feed_forward)
        first = _added(second.norm.source, _attending)
        blocks.insert(0, (first, second))
        x = first.norm.source
    need(blocks and {name for each, _ in blocks for name in each.pasts} == pasts)
    need(set(outputs) == {"logits", *map(present_of, pasts)})
    need(len({(each.keys.count, each.keys.depth) for each, _ in blocks}) == 1)
    stack = Stack(*_tables(x), blocks, last, head)
    need(len(stack.words) >= head.shape[1])
    products = [head, *(each.out for block in blocks for each in block)]
    need(all(each.shape[0] % PER_THREAD == 0 for each in products) and head.shape[0] <= WIDEST)
    return stack


def _added(result: Value, branch: Callable[[Linear], Branch]) -> Branch:
    """Read x + branch(x), by the branch's last product."""
    for x, term in both_orders(producer(result, "Add")):
        with suppress(Unsuited):
            (out,) = parts.side_by_side(parts.linear(term))
            if (found := branch(out)).norm.source is before_moves(x):
                return found
    raise Unsuited


def _feed_forward(out: Linear) -> FeedForward:
    if plain := activations.ending_in(need(out.source).producer()):
        activation, pieces = plain[0], [plain[1]]
    else:
        pairs = both_orders(producer(out.source, "Mul"))
        readings = ((activations.ending_in(need(gate).producer()), up) for gate, up in pairs)
        activation, *pieces = need(next(((*gate, up) for gate, up in readings if gate), None))
    up = parts.side_by_side(*map(parts.linear, pieces))
    return FeedForward(need(parts.norm(up[0].source)), up, activation, len(pieces) == 2, out)


def _attending(out: Linear) -> Attending:
    mixed = graph.before_transpose(graph.source(out.source, "Reshape"), *_BY_HEADS)
    found = need(attention.match(need(producer(mixed, "MatMul"))))
    if repeated := grouped_query.sources(found):
        key, value = (graph.source(each, "Unsqueeze", "Reshape") for each in repeated)
    else:
        key, value = graph.before_transpose(found.transposed_key, 0, 1, 3, 2), found.value
    pasts, new = zip(*map(_extended, (key, value)), strict=True)
    queries, keys, values = map(_heads, (found.query, *new))
    need(values.norm is None and values.angles is None and queries.angles == keys.angles)
    need(_form(queries.norm) == _form(keys.norm) and not (keys.norm and keys.norm.centres))
    need(queries.depth == keys.depth == values.depth and keys.count == values.count)
    need(keys.depth % PIECE == 0 and keys.depth <= _DEEPEST and found.masks)
    need(queries.count // keys.count <= TILE_QUERIES)
    qkv = parts.side_by_side(queries.product, keys.product, values.product)
    norm = need(parts.norm(qkv[0].source))
    return Attending(norm, qkv, queries, keys, pasts, found.scale, found.masks, out)


def _form(norm: Norm | None) -> object:
    return norm and (norm.epsilon, norm.centres, norm.gain.shape)


def _extended(whole: Value) -> tuple[str, Value]:
    """The name of the past that this is made from, and what is added to that."""
    concat = need(producer(whole, "Concat"))
    need(len(concat.inputs) == 2 and graph.attribute(concat, "axis") % 4 == LENGTH_AXIS)
    return str(need(graph.past(concat.inputs[0], "Cast")).name), concat.inputs[1]


def _heads(value: Value) -> Heads:
    """The norm may come before the heads are moved to the front, or after."""
    count, depth = map(need, symbols.sizes(value)[1::2])
    rotation = next(rotary.readings(need(need(value).producer())), None)
    value = rotation.source if rotation else value
    norm = parts.norm(value)
    value = graph.before_transpose(norm.source if norm else value, *_BY_HEADS)
    if not norm and (norm := parts.norm(value)):
        value = norm.source
    product = parts.linear(graph.past(value, "Reshape"))
    need(len(product.columns) == count * depth)
    need(norm is None or norm.shift is None)
    return Heads(product, count, depth, norm, (rotation.cos, rotation.sin) if rotation else None)


def _tables(x: Value) -> tuple[Array, Array | None]:
    """Those of words and of positions, whose rows add up to the first block's input."""
    total = producer(x, "Add")
    tables = {}
    for term in total.inputs if total else [x]:
        gather = need(producer(before_moves(term), "Gather"))
        indices = gather.inputs[1]
        while step := graph.source(indices, "Reshape", "Cast"):
            indices = step
        table = graph.weights(gather.inputs[0])
        need(table is not None and table.ndim == 2 and not graph.attribute(gather, "axis"))
        tables[need(indices).name] = table
    words = tables.get(IDS)
    if words is None or (total and POSITIONS not in tables):
        raise Unsuited
    return words, tables.get(POSITIONS)
