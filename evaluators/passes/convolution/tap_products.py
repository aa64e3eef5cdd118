"""Computes a convolution with few filters as one product for all its taps, and a sum of shifts.

A convolution is the sum, over its taps, of a 1×1 convolution moved by that tap's offset. One matrix
product makes them all while reading the image once. That pays where the filters are too few to
fill a tensor core, where a wide dilation has no fast kernel, or where a small image with many
channels has too few outputs to fill the GPU.
"""

import itertools
import math

import numpy as np
import onnx_ir as ir

from routetune.evaluators.model import graph
from routetune.evaluators.passes.base import Pattern
from routetune.evaluators.passes.convolution.layers import Convolution, convolution
from routetune.evaluators.passes.traits import Prior

_MULTIPLE = 8
_FEW_FILTERS = 8
_WIDE_DILATION = 8
_MOST_TAPS = 25
_LONG_SUM = 2048
_FEW_OUTPUTS = 400_000


def _match(node: ir.Node) -> Convolution | None:
    conv = convolution(node)
    if conv is None or max(conv.strides) > 1 or conv.output_extent != conv.extent:
        return None
    filters, channels = conv.weight.shape[:2]
    taps = math.prod(conv.kernel)
    is_slow = filters <= _FEW_FILTERS or max(conv.dilations) >= _WIDE_DILATION
    writes_little = filters * taps <= 2 * channels
    pays = (is_slow and writes_little) or _has_few_long_sums(conv)
    return conv if pays and 1 < taps <= _MOST_TAPS and _taps(conv) else None


def _has_few_long_sums(conv: Convolution) -> bool:
    """Whether most multiprocessors would have no output to work on, for a long time."""
    outputs = graph.sizes(conv.node.outputs[0])
    if not outputs or None in outputs or conv.weight[0].size < _LONG_SUM:
        return False
    return math.prod(size or 0 for size in outputs) <= _FEW_OUTPUTS


def _taps(conv: Convolution) -> dict[tuple[int, ...], list[int]]:
    """Each tap's offset in the image. A tap that only ever meets padding is left out."""
    found = {}
    for tap in itertools.product(*map(range, conv.kernel)):
        offset = np.multiply(tap, conv.dilations) - conv.pads_before
        if (abs(offset) < conv.extent).all():
            found[tap] = offset.tolist()
    return found


def _moved(writer: graph.Writer, image: ir.Value, extent: list[int], offset: list[int]) -> ir.Value:
    """Each pixel takes the value of the one at that offset, or zero. The channels are last."""
    starts = [max(step, 0) for step in offset]
    before = [max(-step, 0) for step in offset]
    ends = [size - lost for size, lost in zip(extent, before, strict=True)]
    axes = range(1, len(extent) + 1)
    inside = writer.op("Slice", image, *(writer.integers(*each) for each in (starts, ends, axes)))
    return writer.op("Pad", inside, writer.integers(0, *before, 0, 0, *starts, 0))


def _replace(conv: Convolution) -> None:
    writer = graph.Writer(conv.node, "taps")
    filters, channels = conv.weight.shape[:2]
    last_axis = len(conv.extent) + 1
    taps = _taps(conv)
    by_tap = np.moveaxis(conv.weight, (0, 1), (-1, -2))
    weight = np.concatenate([by_tap[tap] for tap in taps], axis=1)
    weight = np.pad(weight, [(0, 0), (0, -weight.shape[1] % _MULTIPLE)])
    pixels = writer.transpose(conv.node.inputs[0], 0, *range(2, last_axis + 1), 1)
    products = writer.op("MatMul", writer.reshape(pixels, -1, channels), writer.constant(weight))
    products = writer.reshape(products, -1, *conv.extent, weight.shape[1])
    total = conv.bias
    for number, offset in enumerate(taps.values()):
        own = writer.slice(products, last_axis, number * filters, (number + 1) * filters)
        moved = _moved(writer, own, conv.extent, offset)
        total = moved if total is None else writer.op("Add", moved, total)
    writer.replace(
        conv.node.outputs[0], writer.transpose(total, 0, last_axis, *range(1, last_axis))
    )


PASS = Pattern(
    name="tap_products",
    help="Compute a convolution with few filters or a wide dilation as one MatMul and a sum",
    order=380,
    gpu=Prior.LIKELY,
    cpu=Prior.ON_REQUEST,
    match=_match,
    replace=_replace,
    needs_sizes=True,
)
