"""The biases of layers that are quantized for a CPU."""

from dataclasses import replace

import numpy as np

from routetune.evaluators.model import graph
from routetune.evaluators.model.tensors import Array
from routetune.evaluators.passes.affine import Linear
from routetune.evaluators.passes.precision import integers


def corrected(
    layer: Linear, stored: Array, scale: Array, means: Array, writer: graph.Writer
) -> Linear:
    """Take from the bias what the `stored` weights add to each output's mean. Return the layer.

    Unlike the rest of the rounding error, that shift is not averaged out by any pooling.
    """
    error = stored * integers.along(scale, stored, layer.weight_axis) - layer.weight
    error = integers.by_input_channel(layer, error).sum(3)
    is_convolution = layer.node.op_type == "Conv"
    can_shift = is_convolution or (layer.is_plain_product and layer.bias is not None)
    if not can_shift or means.size != error[:, 0].size or not np.isfinite(means).all():
        return layer
    shift = (error * means.reshape(len(error), 1, -1)).sum(2).reshape(-1)
    bias = np.asarray((0 if layer.bias is None else layer.bias) - shift, np.float32)
    layer.set_bias(writer.constant(bias))
    return replace(layer, bias=bias)


def store_in_32_bits(layer: Linear, writer: graph.Writer) -> None:
    """ONNX Runtime joins a MatMul and its bias as a Gemm, which a float bias keeps in fp32."""
    if layer.bias is None:
        return
    scale = scale_of(layer.node.inputs[0]) * scale_of(layer.node.inputs[1])
    stored = np.rint(layer.bias / scale)
    if np.abs(stored).max() < 2.0**31:
        parameters = writer.constant(stored, np.int32), writer.constant(scale, np.float32)
        layer.set_bias(writer.op("DequantizeLinear", *parameters, axis=0))


def scale_of(rounded: graph.Value) -> Array:
    """The scale of a value that a DequantizeLinear gives."""
    restorer = graph.producer(rounded, "DequantizeLinear")
    scale = graph.weights(restorer.inputs[1]) if restorer else None
    assert scale is not None
    return scale
