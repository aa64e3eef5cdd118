"""Computes a product of one row and a weight as Mul and ReduceSum.

Such a product only streams its weight. TensorRT does that sooner in a reduction than in a matrix
kernel, and fuses the steps around it. Layers that read the same row are set side by side.

A decoder has one row in a decode step and many in a prompt. Its rows are dealt between both forms
by two Slices, one of which is empty. TensorRT drops that side as it builds each profile, whereas it
would evaluate an If in every call. Where one profile can reach both sides, it writes all the
products out, and such an engine has failed the gate; so this is then not offered.
"""

from dataclasses import dataclass

import numpy as np
import onnx_ir as ir

from routetune.evaluators.model import graph
from routetune.evaluators.model.steps import IDS
from routetune.evaluators.model.tensors import Array
from routetune.evaluators.passes.affine import Linear, linear_from, side_by_side
from routetune.evaluators.passes.base import Context, Pattern
from routetune.evaluators.passes.decoder import decoder_of
from routetune.evaluators.passes.traits import Prior

Cache = tuple[ir.Value, int]
"""An input that grows from call to call, and the axis of its length."""


@dataclass(frozen=True)
class _Match:
    """The layers that read one input of a single row."""

    layers: list[Linear]
    cache: Cache | None
    """None if there is always one row."""


def _match(node: ir.Node) -> _Match | None:
    if node.graph is None or (first := _layer(node)) is None or (source := node.inputs[0]) is None:
        return None
    leading = graph.sizes(source)[:-1] if graph.rank(source) else [None]
    cache = cache_of(node.graph) if None in leading else None
    if not set(leading) <= ({1, None} if cache else {1}):
        return None
    others = (user for user, slot in source.uses() if slot == 0 and user is not node)
    siblings = (_layer(user) for user in others if user.graph is node.graph)
    return _Match([first, *filter(None, siblings)], cache)


def _suits(match: _Match, context: Context) -> bool:
    """Rows are dealt only in a decoder whose steps take one token, of one sequence."""
    if match.cache is None:
        return True
    return decoder_of(context) is not None and context.profile.max[IDS][0] == 1


def _layer(node: ir.Node) -> Linear | None:
    layer = linear_from(node) if graph.is_op(node, "MatMul", "Gemm") else None
    return layer if layer and layer.is_plain_product else None


def cache_of(top: ir.Graph) -> Cache | None:
    """An input of a decoder's cache, if the graph has one that grows by Concat."""
    for past in top.inputs:
        for user in past.consumers():
            if graph.is_op(user, "Concat") and _is_present(user.outputs[0]):
                axis, sizes = graph.attribute(user, "axis"), graph.sizes(past)
                if sizes and sizes[axis] is None:
                    return past, axis % len(sizes)
    return None


def _is_present(extended: ir.Value) -> bool:
    """A lowered GroupQueryAttention also puts the new token into a padded row."""
    placed = (u.outputs[0] for u in extended.consumers() if graph.is_op(u, "GatherElements"))
    return next(placed, extended).is_graph_output()


def _replace(match: _Match) -> None:
    first = match.layers[0].node
    writer, source = graph.Writer(first, "matvec"), first.inputs[0]
    weight, bias = side_by_side(match.layers, axis=0)
    leading = writer.op("Shape", source, end=-1)
    rows = writer.reshape(source, -1, weight.shape[1])
    if match.cache is None:
        product = _summed(writer, rows, writer.constant(weight))
    else:
        product = _dealt(writer, rows, weight, is_step(writer, leading, match.cache))
    shape = writer.op("Concat", leading, writer.integers(len(weight)), axis=0)
    wide = writer.plus(writer.op("Reshape", product, shape, allowzero=1), bias)
    ends = np.cumsum([layer.channels for layer in match.layers]).tolist()
    parts = [
        writer.slice(wide, -1, end - layer.channels, end) if len(ends) > 1 else wide
        for layer, end in zip(match.layers, ends, strict=True)
    ]
    for layer, part in zip(match.layers, parts, strict=True):
        writer.replace(layer.output, part)


def is_step(writer: graph.Writer, leading: ir.Value, cache: Cache) -> ir.Value:
    """Whether the `leading` sizes are all 1, and the cache holds tokens.

    A prompt can have one row too. Its empty cache is what settles this for a whole profile.
    """
    past, axis = cache
    length = writer.op("Shape", past, start=axis, end=axis + 1)
    is_one = writer.op("Equal", writer.op("ReduceProd", leading), writer.integers(1))
    return writer.op("And", is_one, writer.op("Greater", length, writer.integers(0)))


def _dealt(writer: graph.Writer, rows: ir.Value, weight: Array, takes_step: ir.Value) -> ir.Value:
    cut, shared = writer.op("Cast", takes_step, to=ir.DataType.INT64), writer.constant(weight)
    zero, end = writer.integers(0), writer.integers(np.iinfo(np.int32).max)
    one, many = (writer.op("Slice", rows, *span, zero) for span in ((zero, cut), (cut, end)))
    products = _summed(writer, one, shared), writer.op("Gemm", many, shared, transB=1)
    return writer.op("Concat", *products, axis=0)


def _summed(writer: graph.Writer, rows: ir.Value, weight: ir.Value) -> ir.Value:
    terms = writer.op("Mul", writer.op("Unsqueeze", rows, writer.integers(1)), weight)
    return writer.op("ReduceSum", terms, writer.integers(2), keepdims=0)


def summed_weights(model: ir.Model) -> list[tuple[ir.Value, Array]]:
    """The fp32 weights of products in this form. Each has a row for each output."""
    found: dict[ir.Value, Array] = {}
    for node in model.graph.all_nodes():
        terms = graph.producer(node.inputs[0], "Mul") if graph.is_op(node, "ReduceSum") else None
        value = terms.inputs[1] if terms else None
        if value and graph.scalar(graph.operand(node, 1)) == 2:
            weight = graph.weights(value)
            if weight is not None and weight.ndim == 2 and weight.dtype == np.float32:
                found[value] = weight
    return list(found.items())


PASS = Pattern(
    name="matvec",
    help="Multiply and sum where a MatMul has one row, as in a decoder's step",
    order=620,
    gpu=Prior.LIKELY,
    cpu=Prior.ON_REQUEST,
    match=_match,
    replace=_replace,
    opset=15,
    needs_sizes=True,
    suits=_suits,
    refusal="it needs a product of one row. A decoder needs a batch of 1, and a cache that grows "
    "by Concat",
    forwards=True,
)
