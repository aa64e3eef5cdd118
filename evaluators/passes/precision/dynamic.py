"""Computes products in 8 bits, with each input scaled by its own range as the model runs.

It needs no calibration. ONNX Runtime fuses the standard operators into one integer kernel.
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
    rounded: dict[tuple[ir.Graph, graph.Value], ir.Node] = {}
    for layer in found:
        if layer.node.name in recipe.keep:
            continue
        writer = graph.Writer(layer.node, "dynamic")
        key = writer.graph, layer.node.inputs[0]
        if key not in rounded:
            rounded[key] = _round_input(layer.node, writer.graph)
        writer.replace(layer.output, _integer_product(layer, rounded[key], writer))
    normalize.remove_unused(model)


def _round_input(product: ir.Node, scope: ir.Graph) -> ir.Node:
    name = f"{product.name}/dynamic/DynamicQuantizeLinear"
    outputs = [ir.val(f"{name}_{part}") for part in ("output", "scale", "zero")]
    node = ir.node("DynamicQuantizeLinear", product.inputs[:1], outputs=outputs, name=name)
    scope.insert_before(product, node)
    return node


def _integer_product(layer: Linear, rounded: ir.Node, writer: graph.Writer) -> ir.Value:
    """Weights have a scale for each column."""
    scale = integers.scales(layer.matrix, 1)
    stored = writer.constant(np.rint(layer.matrix / scale), np.int8)
    values, input_scale, input_zero = rounded.outputs
    weight_zero = writer.constant(np.zeros(len(scale), np.int8))
    sums = writer.op("MatMulInteger", values, stored, input_zero, weight_zero)
    scales = writer.op("Mul", input_scale, writer.constant(scale, np.float32))
    result = writer.op("Mul", writer.op("Cast", sums, to=int(ir.DataType.FLOAT)), scales)
    return result if layer.bias is None else writer.op("Add", result, writer.constant(layer.bias))


def _suspects(model: ir.Model, context: Context) -> list[Suspect]:
    assert context.workload is not None
    products = [layer.node for layer in layers(model)]
    return layer_errors.ranked(model, products, quantize, context.recipe, context.workload)


PASS = Precision(
    name="int8-dynamic",
    order=510,
    gpu=Prior.NEVER,
    cpu=Prior.LIKELY,
    tried_for=(Load.PRODUCTS,),
    likely_for=(Load.PRODUCTS,),
    quantizes=True,
    repaired="mixed-int8-dynamic",
    run=lambda model, context: quantize(model, context.recipe),
    suspects=_suspects,
)
