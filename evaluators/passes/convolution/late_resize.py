"""Runs a 1×1 convolution before the images that it reads are enlarged and joined.

A convolution of joined images is the sum of a convolution of each. One of 1×1 mixes only channels,
and a Resize only pixels, so either may come first. The joined image is then never written, and the
convolutions of the small images have few pixels.
"""

import math
from functools import reduce
from itertools import accumulate

import numpy as np
import onnx_ir as ir

from routetune.evaluators.model import graph
from routetune.evaluators.passes.base import Pattern
from routetune.evaluators.passes.convolution.layers import Convolution, convolution
from routetune.evaluators.passes.traits import Prior


def _match(node: ir.Node) -> tuple[Convolution, list[graph.Value]] | None:
    """A convolution, and the images that are joined for it. Some are enlarged."""
    conv = convolution(node)
    concat = graph.sole_producer(node.inputs[0], "Concat") if conv else None
    if conv is None or concat is None or not conv.is_pointwise:
        return None
    images = list(concat.inputs)
    joins_channels = graph.attribute(concat, "axis") % conv.weight.ndim == 1
    if not joins_channels or None in map(graph.channels, images):
        return None
    return (conv, images) if any(map(_enlarging, images)) else None


def _enlarging(image: graph.Value) -> ir.Node | None:
    """The Resize that makes the image from a smaller one, with the same batch and channels."""
    node = graph.sole_producer(image, "Resize")
    if node is None or not all(graph.resize_keeps_axis(node, axis) for axis in (0, 1)):
        return None
    if None in (*graph.sizes(node.inputs[0])[1:], *graph.sizes(image)[1:]):
        return None
    return node if _pixels(node.inputs[0]) < _pixels(image) else None


def _pixels(image: graph.Value) -> int:
    return math.prod(size or 0 for size in graph.sizes(image)[2:])


def _replace(match: tuple[Convolution, list[graph.Value]]) -> None:
    conv, images = match
    writer = graph.Writer(conv.node, "late_resize")
    ends = list(accumulate(graph.channels(image) or 0 for image in images))
    weights = np.split(conv.weight, ends[:-1], axis=1)
    terms, others = [], []
    for image, weight in zip(images, weights, strict=True):
        if resize := _enlarging(image):
            small = writer.op("Conv", resize.inputs[0], writer.constant(weight))
            terms.append(_enlarged(writer, resize, small, len(weight)))
        else:
            others.append((image, weight))
    if others:
        images, weights = (list(each) for each in zip(*others, strict=True))
        joined = writer.op("Concat", *images, axis=1) if len(images) > 1 else images[0]
        filters = writer.constant(np.concatenate(weights, axis=1))
        terms.append(writer.op("Conv", joined, filters, *filter(None, [conv.bias])))
    elif conv.bias is not None:
        terms.append(writer.reshape(conv.bias, -1, *[1] * len(conv.extent)))
    writer.replace(conv.node.outputs[0], reduce(writer.plus, terms))


def _enlarged(writer: graph.Writer, resize: ir.Node, image: ir.Value, channels: int) -> ir.Value:
    """Write the same Resize, of an image that has other channels."""
    operands = [image, *resize.inputs[1:]]
    if graph.operand(resize, 3) is not None:
        batch = writer.op("Shape", image, end=1)
        extent = (size or 0 for size in graph.sizes(resize.outputs[0])[2:])
        operands[3] = writer.op("Concat", batch, writer.integers(channels, *extent), axis=0)
    return writer.op("Resize", *operands, **resize.attributes)


PASS = Pattern(
    name="late_resize",
    help="Run a 1×1 convolution before its images are enlarged and joined",
    order=290,
    gpu=Prior.LIKELY,
    cpu=Prior.ON_REQUEST,
    match=_match,
    replace=_replace,
    opset=15,
    needs_sizes=True,
)
