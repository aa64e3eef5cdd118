"""Moves between an image and its tokens with the Transpose on the image's side.

Convolutions on tensor cores keep channels last, which is how tokens lie too, so going from one to
the other need copy nothing. Exporters write it as a Transpose of [batch, channels, pixels], and
the compiler then reorders the data twice. It sees through a Transpose of the image itself. Merging
the pixel axes commutes with moving the channels past all of them.
"""

import math
from dataclasses import dataclass

import onnx_ir as ir

from routetune.evaluators.model import graph
from routetune.evaluators.passes.base import Pattern
from routetune.evaluators.passes.traits import Prior


@dataclass(frozen=True)
class Match:
    """A Reshape and a Transpose, in either order."""

    last: ir.Node
    source: graph.Value
    channels: int
    extent: list[int]


def match(node: ir.Node) -> Match | None:
    """Read the move that ends in this node, if one does."""
    first = graph.producer(graph.operand(node, 0), "Reshape", "Transpose")
    if first is None:
        return None
    if graph.before_transpose(node.outputs[0], 0, 2, 1) and first.op_type == "Reshape":
        image, flat = first.inputs[0], first.outputs[0]
    elif graph.is_op(node, "Reshape") and graph.before_transpose(first.outputs[0], 0, 2, 1):
        image, flat = node.outputs[0], first.outputs[0]
    else:
        return None
    known = [size for size in graph.sizes(image)[1:] if size]
    if len(known) < 3 or graph.rank(image) != len(known) + 1:
        return None
    channels, *extent = known
    if graph.sizes(flat)[1:] != [channels, math.prod(extent)]:
        return None
    return Match(node, first.inputs[0], channels, extent)


def to_tokens(
    writer: graph.Writer, image: graph.Value, channels: int, extent: list[int]
) -> ir.Value:
    """Write an image as [batch, pixels, channels]."""
    pixels = writer.transpose(image, 0, *range(2, len(extent) + 2), 1)
    return writer.reshape(pixels, -1, math.prod(extent), channels)


def to_image(
    writer: graph.Writer, tokens: graph.Value, channels: int, extent: list[int]
) -> ir.Value:
    """Write tokens as an image of these sizes."""
    last_axis = len(extent) + 1
    pixels = writer.reshape(tokens, -1, *extent, channels)
    return writer.transpose(pixels, 0, last_axis, *range(1, last_axis))


def _replace(move: Match) -> None:
    writer = graph.Writer(move.last, "tokens")
    if move.last.op_type == "Transpose":
        result = to_tokens(writer, move.source, move.channels, move.extent)
    else:
        result = to_image(writer, move.source, move.channels, move.extent)
    writer.replace(move.last.outputs[0], result)


PASS = Pattern(
    name="token_layout",
    help="Move between images and tokens with the channels last",
    order=310,
    gpu=Prior.LIKELY,
    cpu=Prior.ON_REQUEST,
    workaround=True,
    match=match,
    replace=_replace,
    needs_sizes=True,
)
