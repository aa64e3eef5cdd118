"""Computes products in 8 bits, with each row of an input scaled by its own peak as the model runs.

It needs no calibration. One scale for a whole input, as DynamicQuantizeLinear gives, would let a
large value in one row round away the other rows of its batch.
"""

import numpy as np
import onnx_ir as ir

from routetune.evaluators.errors import RouteFailure
from routetune.evaluators.model import graph, normalize
from routetune.evaluators.passes.affine import Linear
from routetune.evaluators.passes.base import Context, Precision
from routetune.evaluators.passes.precision import integers, layer_errors
from routetune.evaluators.passes.precision import quantize as static
from routetune.evaluators.passes.precision.repair import Suspect
from routetune.evaluators.passes.recipe import Recipe
from routetune.evaluators.passes.traits import Load, Prior

# Below this, a model's time goes on starting its kernels.
_LEAST_PRODUCT_BYTES = 4 << 20
_DOMAIN = "com.microsoft"


def layers(model: ir.Model) -> list[Linear]:
    """The products with constant weights, in subgraphs too."""
    return [layer for layer in static.layers(model, nested=True) if layer.is_plain_product]


def is_mostly_products(model: ir.Model) -> bool:
    """Whether it has products with large weights, and those outweigh its convolutions'."""
    sizes = {"Conv": 0, "Gemm": 0, "MatMul": 0}
    for node in model.graph.all_nodes():
        weight = node.inputs[1] if graph.is_op(node, *sizes) else None
        if weight is not None and weight.const_value is not None:
            sizes[node.op_type] += weight.const_value.nbytes
    return sizes["Gemm"] + sizes["MatMul"] >= max(_LEAST_PRODUCT_BYTES, sizes["Conv"])


def quantize(model: ir.Model, recipe: Recipe) -> None:
    """Convert a standardised model, leaving the products that the recipe keeps in fp32."""
    found = layers(model)
    if not found:
        raise RouteFailure("the model has no fp32 MatMul or Gemm with weights to quantize")
    # Products that read one value, as attention's three do, share its rounded form.
    rounded: dict[tuple[ir.Graph, graph.Value], tuple[ir.Value, ir.Value]] = {}
    for layer in found:
        if layer.node.name in recipe.keep:
            continue
        writer = graph.Writer(layer.node, "dynamic")
        key = writer.graph, layer.node.inputs[0]
        if key not in rounded:
            rounded[key] = _rounded_rows(layer, writer)
        writer.replace(layer.output, _integer_product(layer, *rounded[key], writer))
        model.opset_imports[_DOMAIN] = 1
    normalize.remove_unused(model)


def _zero_point(layer: Linear) -> int:
    """The kernels take unsigned inputs, and one zero point for all rows."""
    return 0 if graph.producer(layer.node.inputs[0], "Relu") else 128


def _rounded_rows(layer: Linear, writer: graph.Writer) -> tuple[ir.Value, ir.Value]:
    """The layer's input as uint8, and each row's scale. A row of zeros has a scale of zero."""
    op, source, zero = writer.op, layer.node.inputs[0], _zero_point(layer)
    peaks = op("ReduceMax", op("Abs", source) if zero else source, writer.integers(-1))
    scales = op("Mul", peaks, writer.constant(1 / (255 - zero), np.float32))
    zeros = op("Expand", writer.constant(zero, np.uint8), op("Shape", scales))
    blocks = {} if graph.rank(source) == 1 else {"axis": -1, "block_size": len(layer.matrix)}
    return op("QuantizeLinear", source, scales, zeros, **blocks), scales


def _integer_product(
    layer: Linear, rows: ir.Value, row_scales: ir.Value, writer: graph.Writer
) -> ir.Value:
    """Weights have a scale for each column.

    ONNX Runtime would fuse the standard operators with the bias, and then scale that by row too.
    """
    scales = integers.scales(layer.matrix, 1)
    stored = writer.constant(np.rint(layer.matrix / scales), np.int8)
    zero = writer.constant(_zero_point(layer), np.uint8)
    result = writer.op(
        "MatMulIntegerToFloat", rows, stored, row_scales, writer.constant(scales, np.float32), zero
    )
    node = result.producer()
    assert node is not None
    node.domain = _DOMAIN
    result.type, result.shape = layer.output.type, layer.output.shape  # ONNX cannot infer these.
    return writer.plus(result, layer.bias)


def _suspects(model: ir.Model, context: Context) -> list[Suspect]:
    assert context.workload is not None
    products = [layer.node for layer in layers(model)]
    return layer_errors.ranked(model, products, quantize, context.recipe, context.workload)


PASS = Precision(
    name="int8-dynamic",
    order=510,
    opset=21,
    gpu=Prior.NEVER,
    cpu=Prior.LIKELY,
    tried_for=(Load.PRODUCTS,),
    likely_for=(Load.PRODUCTS,),
    quantizes=True,
    repaired="mixed-int8-dynamic",
    run=lambda model, context: quantize(model, context.recipe),
    suspects=_suspects,
)
