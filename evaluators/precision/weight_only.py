"""Stores the weights of products in 8 or 4 bits, and leaves activations as floats.

A decoder's step reads every weight once, so its time follows their size. Scales are symmetric,
one for each block of rows; TensorRT takes 8 bits only with one for each column.
"""

import ml_dtypes
import numpy as np
import onnx_ir as ir

from routetune.evaluators.errors import RouteFailure
from routetune.evaluators.precision.quantize import SMALLEST_SCALE, layers
from routetune.evaluators.rewrites import graph, normalize
from routetune.evaluators.rewrites.affine import Linear

OPSET = 21  # The first with blocks, and with int4.
_CPU_BLOCK, _GPU_BLOCK = 32, 64


def quantize(model: ir.Model, bits: int, *, cpu: bool) -> None:
    block = _CPU_BLOCK if cpu else _GPU_BLOCK if bits == 4 else 0
    chosen = [layer for layer in layers(model, nested=True) if _fits(layer, block)]
    if not chosen:
        raise RouteFailure("the model has no fp32 MatMul or Gemm whose weights fill whole blocks")
    for layer in chosen:
        _replace(layer, bits, block)
    normalize.remove_unused(model)


def _fits(layer: Linear, block: int) -> bool:
    node = layer.node
    is_plain = not graph.attribute(node, "transA") and graph.attribute(node, "alpha", 1) == 1
    depth = layer.weight.shape[1 - layer.weight_axis]
    return node.op_type != "Conv" and is_plain and depth % (block or 1) == 0


def _replace(layer: Linear, bits: int, block: int) -> None:
    writer = graph.Writer(layer.node, "weights")
    weight = layer.weight if layer.weight_axis else layer.weight.T
    blocks = weight.reshape(-1, block or len(weight), weight.shape[1])
    scale = np.maximum(np.abs(blocks).max(1) / (2 ** (bits - 1) - 1), SMALLEST_SCALE)
    rounded = np.rint(blocks / scale[:, None]).astype(np.int8).reshape(weight.shape)
    restored = writer.op(
        "DequantizeLinear",
        writer.constant(rounded, np.int8 if bits == 8 else ml_dtypes.int4),
        writer.constant(scale if block else scale[0], np.float32),
        **({"axis": 0, "block_size": block} if block else {"axis": 1}),
    )
    result = writer.op("MatMul", layer.node.inputs[0], restored)
    if layer.bias is not None:
        result = writer.op("Add", result, writer.constant(layer.bias))
    writer.replace(layer.output, result)
