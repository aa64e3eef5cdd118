"""Computes a layer norm over an image's channels, where its result becomes an image anyway.

With a Transpose after it, a LayerNormalization takes two slow kernels. Written out over the
channels' axis, it takes one, which reads and writes the layout that convolutions keep. Each pixel
has the same mean and variance either way. They stay in fp32, as they do within the operator.
"""

from dataclasses import dataclass

import onnx_ir as ir

from routetune.evaluators.model import graph
from routetune.evaluators.model.tensors import Array
from routetune.evaluators.passes.base import Pattern
from routetune.evaluators.passes.traits import Prior


@dataclass(frozen=True)
class _Match:
    """A norm, and the Transpose that makes its result an image. A Reshape may stand between."""

    norm: ir.Node
    reshape: ir.Node | None
    transpose: ir.Node
    gain: Array
    shift: Array | None


def _match(node: ir.Node) -> _Match | None:
    if not graph.is_op(node, "Transpose") or graph.permutation(node) != [0, 3, 1, 2]:
        return None
    reshape = graph.sole_producer(node.inputs[0], "Reshape")
    norm = graph.sole_producer((reshape or node).inputs[0], "LayerNormalization")
    if norm is None or not graph.is_last_axis_norm(norm):
        return None
    gain, shift = graph.weights(norm.inputs[1]), graph.weights(graph.operand(norm, 2))
    if gain is None or (shift is None and graph.operand(norm, 2) is not None):
        return None
    channels = (graph.channels(node.outputs[0]),)
    fits = all(each.shape == channels for each in (gain, shift) if each is not None)
    keeps_channels = tuple(graph.sizes(norm.outputs[0])[-1:]) == channels
    is_fp32 = norm.outputs[0].dtype == ir.DataType.FLOAT
    return _Match(norm, reshape, node, gain, shift) if fits and keeps_channels and is_fp32 else None


def _replace(match: _Match) -> None:
    writer = graph.Writer(match.transpose, "image_norm")
    pixels = match.norm.inputs[0]
    if match.reshape:
        pixels = writer.op("Reshape", pixels, match.reshape.inputs[1], **match.reshape.attributes)
    image = writer.transpose(pixels, 0, 3, 1, 2)
    wide = graph.Writer(match.transpose, graph.STAYS_IN_FP32)
    channels = wide.integers(1)
    centred = wide.op("Sub", image, wide.op("ReduceMean", image, channels))
    variance = wide.op("ReduceMean", wide.op("Mul", centred, centred), channels)
    epsilon = wide.constant(graph.attribute(match.norm, "epsilon", 1e-5), "float32")
    scale = wide.op("Reciprocal", wide.op("Sqrt", wide.op("Add", variance, epsilon)))
    result = wide.op("Mul", centred, scale)
    result = writer.op("Mul", result, writer.constant(match.gain.reshape(-1, 1, 1)))
    if match.shift is not None:
        result = writer.op("Add", result, writer.constant(match.shift.reshape(-1, 1, 1)))
    writer.replace(match.transpose.outputs[0], result)


PASS = Pattern(
    name="image_norm",
    help="Compute a layer norm over an image's channels, where a convolution reads it",
    order=330,
    gpu=Prior.LIKELY,
    cpu=Prior.ON_REQUEST,
    match=_match,
    replace=_replace,
    opset=18,
    needs_sizes=True,
)
