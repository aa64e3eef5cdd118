"""Writes a 1×1 convolution as a MatMul over its pixels, with the channels last.

Each output pixel is that pixel's channels times the weights. The compiler then takes its kernel,
and what it fuses with it, from those for matrix products.
"""

import onnx_ir as ir

from routetune.evaluators.rewrites import graph
from routetune.evaluators.rewrites.base import Pattern
from routetune.evaluators.rewrites.convolution import Convolution, convolution


def _match(node: ir.Node) -> Convolution | None:
    conv = convolution(node)
    return conv if conv is not None and conv.is_pointwise else None


def _replace(conv: Convolution) -> None:
    writer = graph.Writer(conv.node, "pointwise")
    filters, channels = conv.weight.shape[:2]
    last_axis = len(conv.extent) + 1
    is_one_pixel = max(conv.extent) == 1
    if is_one_pixel:
        rows = writer.reshape(conv.node.inputs[0], -1, channels)
    else:
        rows = writer.transpose(conv.node.inputs[0], 0, *range(2, last_axis + 1), 1)
    result = writer.op("MatMul", rows, writer.constant(conv.weight.reshape(filters, channels).T))
    if conv.bias is not None:
        result = writer.op("Add", result, conv.bias)
    if is_one_pixel:
        result = writer.reshape(result, -1, filters, *conv.extent)
    else:
        result = writer.transpose(result, 0, last_axis, *range(1, last_axis))
    writer.replace(conv.node.outputs[0], result)


REWRITE = Pattern(
    name="pointwise_matmul",
    help="Compute a 1×1 convolution as a MatMul",
    match=_match,
    replace=_replace,
    needs_sizes=True,
)
