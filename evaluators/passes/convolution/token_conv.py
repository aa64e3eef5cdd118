"""Moves the steps next to a convolution between tokens onto the image's side.

A product that feeds the convolution becomes a 1×1 convolution, which writes the layout that the
next one reads. A GELU after it acts on the image, where it is fused with the convolution. Both
treat each pixel alone, so it does not matter how the pixels are arranged. Where the next one is 1×1
too, the two become one.
"""

import onnx_ir as ir

from routetune.evaluators.model import graph
from routetune.evaluators.passes.activations import gelu
from routetune.evaluators.passes.affine import Linear, linear_making
from routetune.evaluators.passes.base import Pattern
from routetune.evaluators.passes.convolution import token_layout
from routetune.evaluators.passes.convolution.layers import convolution
from routetune.evaluators.passes.traits import Prior


def _match(node: ir.Node) -> tuple[token_layout.Match, Linear | gelu.Gelu] | None:
    """A move between tokens and an image, with the product before it or the GELU after it."""
    if activation := gelu.in_any_form(node):
        transpose = graph.producer(activation.source, "Transpose")
        move = token_layout.match(transpose) if transpose else None
        return (move, activation) if move and graph.producer(move.source, "Conv") else None
    move = token_layout.match(node) if graph.is_op(node, "Reshape") else None
    if move is None or not graph.sole_user(node.outputs[0], "Conv"):
        return None
    linear = linear_making(move.source)
    if linear is None or linear.node.op_type != "MatMul":
        return None
    readers = [user for user in linear.output.consumers() if user.op_type != "Shape"]
    return (move, linear) if len(readers) == 1 else None


def _replace(match: tuple[token_layout.Match, Linear | gelu.Gelu]) -> None:
    move, step = match
    if isinstance(step, gelu.Gelu):
        writer = graph.Writer(step.node, "on_image")
        image = writer.op("Gelu", move.source, approximate=step.approximate)
        tokens = token_layout.to_tokens(writer, image, move.channels, move.extent)
        writer.replace(step.node.outputs[0], tokens)
        return
    writer = graph.Writer(move.last, "on_image")
    channels, filters = step.matrix.shape
    image = token_layout.to_image(writer, step.node.inputs[0], channels, move.extent)
    matrix, bias, result = step.matrix.T, step.bias, move.last.outputs[0]
    if (after := _mergeable(result, channels)) is not None:
        second = after.weight.reshape(after.channels, filters)
        shift = None if bias is None else second @ bias
        bias = after.bias if shift is None else shift + (0 if after.bias is None else after.bias)
        matrix, result = second @ matrix, after.output
    weight = matrix.reshape(*matrix.shape, *[1] * len(move.extent))
    parameters = [
        writer.constant(each, matrix.dtype) for each in (weight, bias) if each is not None
    ]
    writer.replace(result, writer.op("Conv", image, *parameters))


def _mergeable(image: ir.Value, channels: int) -> Linear | None:
    """The 1×1 convolution that reads the image, if one from `channels` is less work than both."""
    conv = convolution(image.consumers()[0])
    if conv is None or not conv.is_pointwise:
        return None
    filters, between = conv.weight.shape[:2]
    is_less = channels * filters < between * (channels + filters)
    return linear_making(conv.node.outputs[0]) if is_less else None


PASS = Pattern(
    name="token_conv",
    help="Run the product before a convolution between tokens, and the GELU after it, on the image",
    order=300,
    gpu=Prior.LIKELY,
    cpu=Prior.ON_REQUEST,
    match=_match,
    replace=_replace,
    opset=20,
    needs_sizes=True,
)
