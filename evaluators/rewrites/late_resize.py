"""Runs a 1×1 convolution before the upsampling that feeds it, on fewer pixels.

Resize mixes pixels and leaves channels apart, and a 1×1 convolution does the opposite, so the two
commute. Over a Concat, the convolution is the sum of one for each part, and the Concat goes too.
Resize's weights add up to 1 at each pixel, so the bias can pass through it.
"""

import math
from dataclasses import dataclass
from functools import reduce

import numpy as np
import onnx_ir as ir

from routetune.evaluators.rewrites import graph
from routetune.evaluators.rewrites.base import Pattern
from routetune.evaluators.rewrites.convolution import Convolution, convolution


@dataclass(frozen=True)
class Part:
    """One input of the Concat."""

    value: graph.Value
    channels: range
    upsampling: ir.Node | None


def _upsampling(value: graph.Value) -> ir.Node | None:
    """The Resize that makes the value, if it adds pixels and does nothing else."""
    node = graph.producer(value, "Resize")
    if node is None:
        return None
    if graph.attribute(node, "coordinate_transformation_mode") == "tf_crop_and_resize":
        return None  # It fills what lies outside with a constant.
    before, after = graph.sizes(node.inputs[0]), graph.sizes(value)
    if len(before) < 3 or len(before) != len(after) or None in before[1:] + after[1:]:
        return None
    has_sizes = graph.operand(node, 3) is not None
    target = graph.constant(graph.operand(node, 3 if has_sizes else 2))
    if target is None or "axes" in node.attributes or before[:2] != after[:2]:
        return None
    if not has_sizes and list(target[:2]) != [1, 1]:
        return None
    pixels = [math.prod(size or 0 for size in shape[2:]) for shape in (before, after)]
    return node if pixels[1] > pixels[0] else None


def _match(node: ir.Node) -> tuple[Convolution, list[Part]] | None:
    conv = convolution(node)
    if conv is None or not conv.is_pointwise:
        return None
    parts, start = [], 0
    for value in graph.channel_parts(node.inputs[0]):
        channels = graph.channels(value)
        if channels is None:
            return None
        parts.append(Part(value, range(start, start + channels), _upsampling(value)))
        start += channels
    return (conv, parts) if any(part.upsampling for part in parts) else None


def _replace(match: tuple[Convolution, list[Part]]) -> None:
    conv, parts = match
    writer = graph.Writer(conv.node, "late_resize")
    terms: list[ir.Value] = []

    def convolved(source: graph.Value, channels: list[int]) -> ir.Value:
        bias = [conv.bias] if conv.bias is not None and not terms else []
        return writer.op("Conv", source, writer.constant(conv.weight[:, channels]), *bias)

    for part in parts:
        if part.upsampling is not None:
            small = convolved(part.upsampling.inputs[0], list(part.channels))
            terms.append(_resized(writer, part.upsampling, small, len(conv.weight)))
    rest = [part for part in parts if part.upsampling is None]
    if rest:
        source = writer.concat([part.value for part in rest], 1)
        terms.append(convolved(source, [channel for part in rest for channel in part.channels]))
    total = reduce(lambda left, right: writer.op("Add", left, right), terms)
    writer.replace(conv.node.outputs[0], total)


def _resized(writer: graph.Writer, resize: ir.Node, source: ir.Value, channels: int) -> ir.Value:
    geometry = list(resize.inputs[1:])
    sizes = graph.constant(graph.operand(resize, 3))
    if sizes is not None:
        geometry[2] = writer.constant([sizes[0], channels, *sizes[2:]], np.int64)
    return writer.op("Resize", source, *geometry, **resize.attributes)


REWRITE = Pattern(
    name="late_resize",
    help="Run a 1×1 convolution before the upsampling that feeds it",
    match=_match,
    replace=_replace,
    needs_sizes=True,
)
