"""Writes a 1×1 convolution as a MatMul over its pixels, where convolution kernels are slow.

That is on an image of one pixel, as in squeeze and excitation, and where the filters do not come
in eights. Each output pixel is that pixel's channels times the weights.
"""

import numpy as np
import onnx_ir as ir

from routetune.evaluators.model import graph
from routetune.evaluators.passes.base import Pattern
from routetune.evaluators.passes.convolution.layers import Convolution, convolution
from routetune.evaluators.passes.traits import Prior

_MULTIPLE = 8


def _match(node: ir.Node) -> Convolution | None:
    conv = convolution(node)
    if conv is None or not conv.is_pointwise:
        return None
    return conv if max(conv.extent) == 1 or len(conv.weight) % _MULTIPLE else None


def _replace(conv: Convolution) -> None:
    writer = graph.Writer(conv.node, "pointwise")
    filters, channels = conv.weight.shape[:2]
    source, weight = conv.node.inputs[0], conv.weight.reshape(filters, channels).T
    last_axis = len(conv.extent) + 1
    is_one_pixel = max(conv.extent) == 1
    if not is_one_pixel:
        source = writer.transpose(source, 0, *range(2, last_axis + 1), 1)
        weight = np.pad(weight, [(0, 0), (0, -filters % _MULTIPLE)])
    result = writer.op("MatMul", writer.reshape(source, -1, channels), writer.constant(weight))
    if not is_one_pixel:
        result = writer.slice(result, 1, 0, filters)
    result = writer.plus(result, conv.bias)
    if is_one_pixel:
        result = writer.reshape(result, -1, filters, *conv.extent)
    else:
        result = writer.reshape(result, -1, *conv.extent, filters)
        result = writer.transpose(result, 0, last_axis, *range(1, last_axis))
    writer.replace(conv.node.outputs[0], result)


PASS = Pattern(
    name="pointwise_matmul",
    help="Compute a 1×1 convolution of one pixel, or with filters not in eights, as a MatMul",
    order=390,
    gpu=Prior.LIKELY,
    cpu=Prior.ON_REQUEST,
    workaround=True,
    match=_match,
    replace=_replace,
    needs_sizes=True,
)
