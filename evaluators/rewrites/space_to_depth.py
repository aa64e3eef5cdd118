"""Turns a strided convolution over few channels into an unstrided one over more.

Tensor cores want channels in eights, and an image has three. Moving each stride × stride block
of pixels into the channels gives them enough. The kernel is cut into blocks the same way, after
zeros are added so that it starts and ends on a block's edge. Every product is one that the
original made, or a zero.
"""

import math

import numpy as np
import onnx_ir as ir

from routetune.evaluators.rewrites import graph
from routetune.evaluators.rewrites.base import Pattern
from routetune.evaluators.rewrites.convolution import Convolution, convolution

_CHANNEL_MULTIPLE = 8


def _match(node: ir.Node) -> Convolution | None:
    conv = convolution(node)
    if conv is None or len(conv.extent) != 2 or conv.is_dilated:
        return None
    few_channels = conv.weight.shape[1] < _CHANNEL_MULTIPLE
    overlaps = min(conv.kernel) > max(conv.strides)
    return conv if few_channels and overlaps and min(conv.strides) > 1 else None


def _replace(conv: Convolution) -> None:
    writer = graph.Writer(conv.node, "space_to_depth")
    filters, channels = conv.weight.shape[:2]
    (down, across), blocks = conv.strides, []
    kernel_pads, pads_before, pads_after = [], [], []
    for axis, stride in enumerate(conv.strides):
        blocks.append(math.ceil(conv.extent[axis] / stride))
        before = math.ceil(conv.pads_before[axis] / stride)
        lead = before * stride - conv.pads_before[axis]
        reach = before + blocks[axis] - conv.output_extent[axis] + 1
        # A kernel short of `reach` would need negative padding after it.
        taps = max(reach, math.ceil((lead + conv.kernel[axis]) / stride))
        kernel_pads.append((lead, taps * stride - lead - conv.kernel[axis]))
        pads_before.append(before)
        pads_after.append(taps - reach)
    spare = -channels % (_CHANNEL_MULTIPLE // math.gcd(_CHANNEL_MULTIPLE, down * across))
    depth = (channels + spare) * down * across

    weight = np.pad(conv.weight, [(0, 0), (0, spare), *kernel_pads])
    rows, columns = weight.shape[2] // down, weight.shape[3] // across
    weight = weight.reshape(filters, -1, rows, down, columns, across).transpose(0, 1, 3, 5, 2, 4)

    source = conv.node.inputs[0]
    ends = [0, spare, blocks[0] * down - conv.extent[0], blocks[1] * across - conv.extent[1]]
    if any(ends):
        source = writer.op("Pad", source, writer.integers(0, 0, 0, 0, *ends))
    source = writer.reshape(source, -1, channels + spare, blocks[0], down, blocks[1], across)
    source = writer.reshape(writer.transpose(source, 0, 1, 3, 5, 2, 4), -1, depth, *blocks)
    parameters = [writer.constant(weight.reshape(filters, depth, rows, columns)), conv.bias]
    result = writer.op(
        "Conv",
        source,
        *filter(None, parameters),
        kernel_shape=[rows, columns],
        pads=pads_before + pads_after,
    )
    writer.replace(conv.node.outputs[0], result)


REWRITE = Pattern(
    name="space_to_depth",
    help="Move pixels into the channels of a strided convolution that has few",
    match=_match,
    replace=_replace,
    needs_sizes=True,
)
