"""Fuses each attention over a cache, so that nothing else reads the cache.

The queries that share a head of the cache become one longer query, which reads that head once. It
has at least two rows: ONNX Runtime sums a lone row in another order, and then a token's keys would
depend on whether a step or a prompt had computed them. 8-bit layers would amplify that difference.
"""

from dataclasses import dataclass
from functools import reduce

import onnx_ir as ir

from routetune.evaluators.model import graph, symbols
from routetune.evaluators.passes.attention import attention, grouped_query
from routetune.evaluators.passes.attention.softmax_guard import zero_where_nan
from routetune.evaluators.passes.decoder.static_cache import scatter
from routetune.evaluators.passes.decoder.static_cache.scatter import Extension

TAG = "/paged"
"""Ends the name of each Attention that `fuse` writes."""
_REARRANGING = ("Unsqueeze", "Expand", "Reshape", "Transpose", "Mul", "Div")


@dataclass(frozen=True)
class Layer:
    """One attention, and the two parts of the cache that it reads."""

    found: attention.Match
    key: Extension
    value: Extension

    @property
    def heads(self) -> int:
        return symbols.sizes(self.found.query)[1] or 0

    @property
    def cached_heads(self) -> int:
        return graph.sizes(self.key.past)[1] or 0


def layers(top: ir.Graph) -> list[Layer]:
    """Each attention, in order. None at all unless they are the only readers of the whole cache."""
    cache = {each.present: each for each in scatter.extensions(top)}
    sizes = [graph.sizes(each.past) for each in cache.values()]
    if len({each[1] for each in sizes}) != 1 or any(None in each[1::2] for each in sizes):
        return []
    found = [layer for node in top if (layer := _layer(node, cache))]
    is_whole = {part.present for each in found for part in (each.key, each.value)} == set(cache)
    attentions = {each.found.node for each in found}
    attentions |= {user for each in found for user in _score_products(each.found)}
    is_private = all(_shape_readers(present, attentions) is not None for present in cache)
    return found if is_whole and is_private else []


def fuse(found: list[Layer]) -> None:
    """Write each as an Attention whose mask has all four axes."""
    masks: dict[object, ir.Value] = {}
    for layer in found:
        _write(layer, masks)
    fused = {node for each in found for node in each.key.present.consumers() if is_fused(node)}
    for part in (part for each in found for part in (each.key, each.value)):
        for reader in _shape_readers(part.present, fused) or ():
            _read_from_the_past(reader, part)


def is_fused(node: ir.Node) -> bool:
    """Whether `fuse` wrote it."""
    return graph.is_op(node, "Attention") and str(node.name).endswith(TAG)


def _layer(node: ir.Node, cache: dict[ir.Value, Extension]) -> Layer | None:
    found = attention.match(node)
    if found is None or not found.masks or not symbols.sizes(found.query)[1]:
        return None
    if repeated := grouped_query.sources(found):
        key, value = (graph.source(each, "Unsqueeze", "Reshape") for each in repeated)
    else:
        key, value = graph.before_transpose(found.transposed_key, 0, 1, 3, 2), found.value
    if key is None or value is None or key not in cache or value not in cache:
        return None
    return Layer(found, cache[key], cache[value])


def _score_products(found: attention.Match) -> list[ir.Node]:
    """The MatMul of the queries and the keys, which a scale may lie before."""
    assert found.transposed_key is not None
    users = list(found.transposed_key.consumers())
    scaled = [n for user in users if graph.is_op(user, "Mul", "Div") for n in user.successors()]
    return [node for node in (*users, *scaled) if graph.is_op(node, "MatMul")][:1]


def _shape_readers(value: ir.Value, attentions: set[ir.Node]) -> list[ir.Node] | None:
    """The Shapes that read a present, or a form of it. None if anything else but attention does."""
    readers: list[ir.Node] = []
    for user in value.consumers():
        if graph.is_op(user, "Shape") and symbols.sizes(value)[1:].count(None) == 1:
            readers.append(user)
        elif graph.is_op(user, *_REARRANGING) and not user.outputs[0].is_graph_output():
            if (further := _shape_readers(user.outputs[0], attentions)) is None:
                return None
            readers += further
        elif user not in attentions:
            return None
    return readers


def _read_from_the_past(reader: ir.Node, part: Extension) -> None:
    """Work out such a shape from the past's. Its open axes are the rows, and all the tokens."""
    if reader.graph is None:
        return
    writer = graph.Writer(reader, "paged")
    rows, total = writer.op("Shape", part.past, end=1), _total(writer, part)
    first, *rest = symbols.sizes(reader.inputs[0])
    sizes = [writer.integers(first) if first else rows]
    sizes += [total if size is None else writer.integers(size) for size in rest]
    asked = sizes[graph.attribute(reader, "start") : graph.attribute(reader, "end")]
    writer.replace(reader.outputs[0], writer.op("Concat", *asked, axis=0))


def _total(writer: graph.Writer, part: Extension) -> ir.Value:
    old, new = (writer.op("Shape", each, start=2, end=3) for each in part.concat.inputs)
    return writer.op("Add", old, new)


def _write(layer: Layer, masks: dict[object, ir.Value]) -> None:
    found, shared = layer.found, layer.cached_heads
    writer = graph.Writer(found.node, "paged")
    depth, value_depth = (graph.sizes(part.past)[3] or 0 for part in (layer.key, layer.value))
    if (kind := (found.masks, layer.heads)) not in masks:  # Most models have one for all layers.
        masks[kind] = _mask(writer, layer)
    is_grouped = layer.heads > shared
    query = found.query
    query = writer.reshape(query, 0, shared, -1, depth) if is_grouped else _two_rows(writer, query)
    inputs = query, layer.key.present, layer.value.present, masks[kind]
    result = writer.op("Attention", *inputs, scale=found.scale)
    if node := result.producer():
        node.name = f"{node.name}{TAG}"
    if is_grouped:
        result = writer.reshape(result, 0, layer.heads, -1, value_depth)
    else:
        end = writer.op("Shape", found.query, start=2, end=3)
        result = writer.op("Slice", result, writer.integers(0), end, writer.integers(2))
    if found.guarded:
        dtype = (found.node.outputs[0].dtype or ir.DataType.FLOAT).numpy()
        result = zero_where_nan(writer, result, dtype)
    writer.replace(found.node.outputs[0], result)


def _mask(writer: graph.Writer, layer: Layer) -> ir.Value:
    """The sum of its masks, with a row for each row of the longer query."""
    found, group = layer.found, layer.heads // layer.cached_heads
    mask = reduce(lambda a, b: writer.op("Add", a, b), (each.term(writer) for each in found.masks))
    is_for_all = all(symbols.sizes(each.value)[-3:-2] in ([], [1]) for each in found.masks)
    rows, queries = (writer.op("Shape", found.query, start=n, end=n + 1) for n in (0, 2))
    heads, total = writer.integers(1 if is_for_all else layer.heads), _total(writer, layer.key)
    mask = writer.op("Expand", mask, writer.op("Concat", rows, heads, queries, total, axis=0))
    if group == 1:
        return _two_rows(writer, mask)
    if is_for_all:
        return writer.op("Concat", *[mask] * group, axis=2)
    shape = writer.op("Concat", writer.integers(0, layer.cached_heads, -1), total, axis=0)
    return writer.op("Reshape", mask, shape)


def _two_rows(writer: graph.Writer, value: graph.Value) -> ir.Value:
    """The value, with its row twice if it has just one."""
    is_lone = writer.op("Equal", writer.op("Shape", value, start=2, end=3), writer.integers(1))
    end = writer.op("Cast", is_lone, to=ir.DataType.INT64)
    again = writer.op("Slice", value, writer.integers(0), end, writer.integers(2))
    return writer.op("Concat", value, again, axis=2)
