"""Pads a linear layer's channels to a multiple of eight, which the fast tensor-core kernels need.

Added input channels are zeros that meet zero weights. Added output channels are sliced off.
"""

import numpy as np
import onnx_ir as ir

from routetune.evaluators.model import graph
from routetune.evaluators.passes.affine import Linear, linear_making
from routetune.evaluators.passes.base import Pattern
from routetune.evaluators.passes.traits import Prior

_MULTIPLE = 8


def _spare(channels: int) -> int:
    """A handful of channels would be multiplied, not rounded up."""
    return -channels % _MULTIPLE if channels > _MULTIPLE else 0


def _match(node: ir.Node) -> Linear | None:
    linear = linear_making(node.outputs[0])
    if linear is None or not graph.rank(linear.node.inputs[0]):
        return None
    if graph.attribute(linear.node, "group", 1) != 1 or graph.attribute(linear.node, "transA"):
        return None
    return linear if any(map(_spare, linear.weight.shape[:2])) else None


def _replace(linear: Linear) -> None:
    writer = graph.Writer(linear.node, "pad")
    source, axis, spare = linear.node.inputs[0], linear.channel_axis, _spare(linear.channels)
    if spare_inputs := _spare(linear.weight.shape[1 - linear.weight_axis]):
        pads = [0] * 2 * (graph.rank(source) or 0)
        pads[axis] = spare_inputs
        source = writer.op("Pad", source, writer.integers(*pads))
    shape = linear.weight.shape
    weight = np.pad(linear.weight, [(0, _spare(n) if i < 2 else 0) for i, n in enumerate(shape)])
    bias = None if linear.bias is None else np.pad(linear.bias, (0, spare))
    result = linear.rebuilt(writer, source, weight, bias)
    writer.replace(
        linear.output, writer.slice(result, axis, 0, linear.channels) if spare else result
    )


PASS = Pattern(
    name="pad_channels",
    help="Pad channels to a multiple of eight for tensor cores",
    order=450,
    gpu=Prior.LIKELY,
    cpu=Prior.POSSIBLE,
    match=_match,
    replace=_replace,
)
