"""Turns a strided convolution over few channels into an unstrided one over more.

Tensor cores want channels in eights, and an image has three. Moving each stride × stride block
of pixels into the channels gives them enough. The kernel is cut into blocks the same way, after
zeros are added so that it starts and ends on a block's edge. Every product is one that the
original made, or a zero.
"""

import math

import numpy as np
import onnx_ir as ir

from routetune.evaluators.model import graph
from routetune.evaluators.passes.base import Pattern
from routetune.evaluators.passes.convolution.layers import Convolution, convolution
from routetune.evaluators.passes.traits import Prior

_CHANNEL_MULTIPLE = 8
_MOST_AXES = 3  # Each is split in two, and TensorRT takes eight dimensions.


def _match(node: ir.Node) -> Convolution | None:
    conv = convolution(node)
    if conv is None or len(conv.extent) > _MOST_AXES or conv.is_dilated:
        return None
    strided = [
        (k, stride) for k, stride in zip(conv.kernel, conv.strides, strict=True) if stride > 1
    ]
    overlaps = bool(strided) and all(kernel > stride for kernel, stride in strided)
    return conv if overlaps and conv.weight.shape[1] < _CHANNEL_MULTIPLE else None


def _interleaved(counts: list[int], strides: list[int]) -> list[int]:
    return [size for pair in zip(counts, strides, strict=True) for size in pair]


def _replace(conv: Convolution) -> None:
    writer = graph.Writer(conv.node, "space_to_depth")
    filters, channels = conv.weight.shape[:2]
    blocks, kernel = [], []
    kernel_pads, pads_before, pads_after = [], [], []
    for axis, stride in enumerate(conv.strides):
        blocks.append(math.ceil(conv.extent[axis] / stride))
        before = math.ceil(conv.pads_before[axis] / stride)
        lead = before * stride - conv.pads_before[axis]
        reach = before + blocks[axis] - conv.output_extent[axis] + 1
        # A kernel short of `reach` would need negative padding after it.
        taps = max(reach, math.ceil((lead + conv.kernel[axis]) / stride))
        kernel.append(taps)
        kernel_pads.append((lead, taps * stride - lead - conv.kernel[axis]))
        pads_before.append(before)
        pads_after.append(taps - reach)
    block_size = math.prod(conv.strides)
    spare = -channels % (_CHANNEL_MULTIPLE // math.gcd(_CHANNEL_MULTIPLE, block_size))
    depth = (channels + spare) * block_size
    rank = 2 + 2 * len(blocks)
    into_channels = [0, 1, *range(3, rank, 2), *range(2, rank, 2)]

    weight = np.pad(conv.weight, [(0, 0), (0, spare), *kernel_pads])
    weight = weight.reshape(filters, -1, *_interleaved(kernel, conv.strides))
    weight = weight.transpose(into_channels).reshape(filters, depth, *kernel)

    source = conv.node.inputs[0]
    ends = [0, spare, *(np.multiply(blocks, conv.strides) - conv.extent)]
    if any(ends):
        source = writer.op("Pad", source, writer.integers(*[0] * len(ends), *ends))
    source = writer.reshape(source, -1, channels + spare, *_interleaved(blocks, conv.strides))
    source = writer.reshape(writer.transpose(source, *into_channels), -1, depth, *blocks)
    parameters = filter(None, [writer.constant(weight), conv.bias])
    pads = pads_before + pads_after
    result = writer.op("Conv", source, *parameters, kernel_shape=kernel, pads=pads)
    writer.replace(conv.node.outputs[0], result)


PASS = Pattern(
    name="space_to_depth",
    help="Move pixels into the channels of a strided convolution that has few",
    order=350,
    gpu=Prior.LIKELY,
    cpu=Prior.POSSIBLE,
    match=_match,
    replace=_replace,
    needs_sizes=True,
)
