"""Folds time steps into the channels of a convolution whose kernel is very long.

The fast convolution kernels take only short filters. With `fold` steps side by side as channels,
on the way in and on the way out, the filter is `fold` times shorter. Output step q of a block
meets input step p of the block that is a further on through tap a·fold + p − q, or through a zero
where there is no such tap. Each channel's steps stay together, so groups stay whole.
"""

import math

import numpy as np
import onnx_ir as ir

from routetune.evaluators.model import graph
from routetune.evaluators.model.tensors import Array
from routetune.evaluators.passes.base import Pattern
from routetune.evaluators.passes.convolution.layers import Convolution, convolution
from routetune.evaluators.passes.traits import Prior

# On TensorRT-RTX 1.4, a filter of 33 taps takes a hundred times as long as one of 31.
_LONGEST_FAST_KERNEL = 32
_LEAST_FOLD = 8
_MOST_WEIGHTS = 1 << 28  # Folding multiplies them.


def _long_axis(conv: Convolution) -> int:
    return conv.kernel.index(max(conv.kernel))


def _fold(conv: Convolution) -> int:
    fold = _LEAST_FOLD
    while _taps(max(conv.kernel), fold) > _LONGEST_FAST_KERNEL:
        fold *= 2
    return fold


def _taps(kernel: int, fold: int) -> int:
    return math.ceil((kernel + fold - 1) / fold)


def _match(node: ir.Node) -> Convolution | None:
    conv = convolution(node, any_groups=True)
    if conv is None or max(conv.kernel) <= _LONGEST_FAST_KERNEL:
        return None
    if conv.groups > 1 and conv.weight.shape[1] == 1:
        return None  # Depthwise convolutions have kernels of their own, for any length.
    axis = _long_axis(conv)
    if conv.strides[axis] > 1 or conv.dilations[axis] > 1:
        return None
    return conv if conv.weight.size * _fold(conv) <= _MOST_WEIGHTS else None


def _folded_weight(weight: Array, axis: int, fold: int) -> Array:
    weight = np.moveaxis(weight, axis + 2, -1)
    filters, channels, *others, kernel = weight.shape
    taps = _taps(kernel, fold)
    shifted = np.zeros((filters, fold, channels, *others, taps * fold), weight.dtype)
    for step in range(fold):
        shifted[:, step, ..., step : step + kernel] = weight
    blocks = np.moveaxis(shifted.reshape(*shifted.shape[:-1], taps, fold), -1, 3)
    return np.moveaxis(blocks.reshape(filters * fold, channels * fold, *others, taps), -1, axis + 2)


def _with(numbers: list[int], axis: int, *replacement: int) -> list[int]:
    return [*numbers[:axis], *replacement, *numbers[axis + 1 :]]


def _replace(conv: Convolution) -> None:
    writer = graph.Writer(conv.node, "long_kernel")
    axis, fold, count = _long_axis(conv), _fold(conv), len(conv.extent)
    filters, channels = len(conv.weight), conv.weight.shape[1] * conv.groups
    weight = _folded_weight(conv.weight, axis, fold)
    blocks_out = math.ceil(conv.output_extent[axis] / fold)
    blocks_in = blocks_out + weight.shape[axis + 2] - 1

    pads = [0] * 2 * (count + 2)
    pads[axis + 2] = conv.pads_before[axis]
    pads[axis + count + 4] = blocks_in * fold - conv.extent[axis] - conv.pads_before[axis]
    source = writer.op("Pad", conv.node.inputs[0], writer.integers(*pads))
    source = writer.reshape(source, -1, channels, *_with(conv.extent, axis, blocks_in, fold))
    steps_first = [0, 1, axis + 3, *(each for each in range(2, count + 3) if each != axis + 3)]
    source = writer.transpose(source, *steps_first)
    source = writer.reshape(source, -1, channels * fold, *_with(conv.extent, axis, blocks_in))

    result = writer.op(
        "Conv",
        source,
        writer.constant(weight),
        group=conv.groups,
        strides=conv.strides,
        dilations=conv.dilations,
        pads=_with(conv.pads_before, axis, 0) + _with(conv.pads_after, axis, 0),
    )

    result = writer.reshape(result, -1, filters, fold, *_with(conv.output_extent, axis, blocks_out))
    result = writer.transpose(result, *np.argsort(steps_first).tolist())
    result = writer.reshape(
        result, -1, filters, *_with(conv.output_extent, axis, blocks_out * fold)
    )
    result = writer.slice(result, axis + 2, 0, conv.output_extent[axis])
    if conv.bias is not None:
        result = writer.op("Add", result, writer.reshape(conv.bias, filters, *[1] * count))
    writer.replace(conv.node.outputs[0], result)


PASS = Pattern(
    name="long_kernel",
    help="Fold time steps into the channels of a convolution with a long kernel",
    order=360,
    gpu=Prior.LIKELY,
    cpu=Prior.ON_REQUEST,
    workaround=True,
    match=_match,
    replace=_replace,
    needs_sizes=True,
)
