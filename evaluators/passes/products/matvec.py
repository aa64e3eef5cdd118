"""Computes a product of one row and a weight as Mul and ReduceSum.

Such a product only streams its weight. TensorRT does that sooner in a reduction than in a matrix
kernel, and fuses the steps around it. Layers that read the same row are set side by side.
"""

import numpy as np
import onnx_ir as ir

from routetune.evaluators.model import graph
from routetune.evaluators.model.tensors import Array
from routetune.evaluators.passes.affine import Linear, linear_from, side_by_side
from routetune.evaluators.passes.base import Pattern
from routetune.evaluators.passes.traits import Prior


def _match(node: ir.Node) -> list[Linear] | None:
    """The layers that read one input of a single row."""
    if (first := _layer(node)) is None or (source := node.inputs[0]) is None:
        return None
    if not graph.rank(source) or set(graph.sizes(source)[:-1]) - {1}:
        return None
    others = (user for user, slot in source.uses() if slot == 0 and user is not node)
    siblings = (_layer(user) for user in others if user.graph is node.graph)
    return [first, *filter(None, siblings)]


def _layer(node: ir.Node) -> Linear | None:
    layer = linear_from(node) if graph.is_op(node, "MatMul", "Gemm") else None
    return layer if layer and layer.is_plain_product else None


def _replace(layers: list[Linear]) -> None:
    writer, source = graph.Writer(layers[0].node, "matvec"), layers[0].node.inputs[0]
    weight, bias = side_by_side(layers, axis=0)
    leading = writer.op("Shape", source, end=-1)
    rows = writer.reshape(source, -1, weight.shape[1])
    shared = writer.constant(weight)
    terms = writer.op("Mul", writer.op("Unsqueeze", rows, writer.integers(1)), shared)
    product = writer.op("ReduceSum", terms, writer.integers(2), keepdims=0)
    shape = writer.op("Concat", leading, writer.integers(len(weight)), axis=0)
    wide = writer.plus(writer.op("Reshape", product, shape, allowzero=1), bias)
    ends = np.cumsum([layer.channels for layer in layers]).tolist()
    parts = [
        writer.slice(wide, -1, end - layer.channels, end) if len(ends) > 1 else wide
        for layer, end in zip(layers, ends, strict=True)
    ]
    for layer, part in zip(layers, parts, strict=True):
        writer.replace(layer.output, part)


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
    help="Multiply and sum where a MatMul has one row",
    order=620,
    gpu=Prior.LIKELY,
    cpu=Prior.ON_REQUEST,
    match=_match,
    replace=_replace,
    opset=15,
    needs_sizes=True,
    refusal="it needs a product that always has one row",
    forwards=True,
)
