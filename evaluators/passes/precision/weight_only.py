"""Stores the weights of products in 8 or 4 bits, and leaves activations as floats.

A decoder's step reads every weight once, so its time follows their size. Scales are symmetric,
one for each block of rows; TensorRT takes 8 bits only with one for each column.

On a CPU, ONNX Runtime also rounds each block of a row of activations to 8 bits. A few large
channels would then cause most of the error, so `int8-weights` first smooths them there.
"""

from collections.abc import Iterable

import ml_dtypes
import numpy as np
import onnx_ir as ir

from routetune.evaluators.errors import RouteFailure
from routetune.evaluators.model import graph, normalize
from routetune.evaluators.model.tensors import Array
from routetune.evaluators.passes.affine import Linear
from routetune.evaluators.passes.base import Context, Precision
from routetune.evaluators.passes.calibration import calibrating
from routetune.evaluators.passes.precision import smoothing
from routetune.evaluators.passes.precision.integers import SMALLEST_SCALE
from routetune.evaluators.passes.precision.quantize import layers
from routetune.evaluators.passes.products import matvec
from routetune.evaluators.passes.traits import Load, Prior

_CPU_BLOCK, _GPU_BLOCK = 32, 64


def quantize(model: ir.Model, bits: int, *, cpu: bool) -> None:
    """Round the weights of each product of a standardised model, if they fill whole blocks."""
    block = _CPU_BLOCK
    if not cpu:
        block = _GPU_BLOCK if bits == 4 else 0
    summed = [pair for pair in matvec.summed_weights(model) if pair[1].shape[1] % (block or 1) == 0]
    for value, weight in summed:
        _replace_summed(value, weight, bits, block)
    chosen = [layer for layer in layers(model, nested=True) if _fits(layer, block)]
    if not chosen and not summed:
        raise RouteFailure("the model has no fp32 MatMul or Gemm whose weights fill whole blocks")
    for layer in chosen:
        _replace(layer, bits, block)
    normalize.remove_unused(model)


def _in_8_bits(model: ir.Model, context: Context) -> None:
    workload, recipe = context.workload, context.recipe
    products = [layer for layer in layers(model) if _fits(layer, _CPU_BLOCK)]
    # Smoothing does not know the form that `matvec` writes.
    can_smooth = recipe.cpu and products and not matvec.summed_weights(model)
    if can_smooth and workload and workload.calibration():
        smoothing.smooth_products(products, calibrating.by_channel(model, recipe, workload))
    quantize(model, 8, cpu=recipe.cpu)


def _fits(layer: Linear, block: int) -> bool:
    return layer.is_plain_product and len(layer.matrix) % (block or 1) == 0


def _replace(layer: Linear, bits: int, block: int) -> None:
    writer = graph.Writer(layer.node, "weights")
    parameters = map(writer.constant, _rounded(layer.matrix, bits, block))
    result = writer.op("MatMul", layer.node.inputs[0], _restored(writer, parameters, 1, block))
    writer.replace(layer.output, writer.plus(result, layer.bias))


def _replace_summed(value: ir.Value, weight: Array, bits: int, block: int) -> None:
    """Each user restores the one stored weight for itself, so that the two can be fused."""
    uses = [(graph.Writer(user, "weights"), slot) for user, slot in value.uses()]
    parameters = [uses[0][0].constant(each.T) for each in _rounded(weight.T, bits, block)]
    for writer, slot in uses:
        writer.anchor.replace_input_with(slot, _restored(writer, parameters, 0, block))


def _rounded(weight: Array, bits: int, block: int) -> tuple[Array, Array]:
    """The integers and scales of a weight that has a column for each output."""
    blocks = weight.reshape(-1, block or len(weight), weight.shape[1])
    scale = np.maximum(np.abs(blocks).max(1) / (2 ** (bits - 1) - 1), SMALLEST_SCALE)
    rounded = np.rint(blocks / scale[:, None]).astype(np.int8).reshape(weight.shape)
    return (
        np.asarray(rounded, np.int8 if bits == 8 else ml_dtypes.int4),
        np.asarray(scale if block else scale[0], np.float32),
    )


def _restored(
    writer: graph.Writer, parameters: Iterable[ir.Value], output_axis: int, block: int
) -> ir.Value:
    layout = {"axis": 1 - output_axis, "block_size": block} if block else {"axis": output_axis}
    return writer.op("DequantizeLinear", *parameters, **layout)


# Opset 21 is the first with blocks, and with int4.
INT8 = Precision(
    name="int8-weights",
    order=540,
    opset=21,
    cpu=Prior.LIKELY,
    tried_for=(Load.WEIGHTS, Load.PRODUCTS),
    likely_for=(Load.WEIGHTS,),
    quantizes=True,
    run=_in_8_bits,
)
INT4 = Precision(
    name="int4-weights",
    order=550,
    opset=21,
    tried_for=(Load.WEIGHTS, Load.PRODUCTS),
    quantizes=True,
    run=lambda model, context: quantize(model, 4, cpu=context.recipe.cpu),
)
