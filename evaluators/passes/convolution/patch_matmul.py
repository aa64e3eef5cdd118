"""Writes a convolution whose patches do not overlap as a Reshape and a MatMul.

With the stride equal to the kernel, each input element belongs to one patch. Laying the patches
out as rows copies nothing twice, and the convolution is then those rows times the weights.
"""

import math

import numpy as np
import onnx_ir as ir

from routetune.evaluators.model import graph
from routetune.evaluators.passes.base import Pattern
from routetune.evaluators.passes.convolution.layers import Convolution, convolution
from routetune.evaluators.passes.traits import Prior


def _match(node: ir.Node) -> Convolution | None:
    conv = convolution(node)
    if conv is None or conv.is_dilated or any(conv.pads_before + conv.pads_after):
        return None
    return conv if conv.strides == conv.kernel and max(conv.kernel) > 1 else None


def _replace(conv: Convolution) -> None:
    writer = graph.Writer(conv.node, "patch")
    rows, weight = _patches(writer, conv)
    grid, filters = conv.output_extent, conv.weight.shape[0]
    matrix = writer.constant(weight.reshape(filters, -1).T)
    # Transposes are left where they cancel those that usually follow.
    flattened = graph.sole_user(conv.node.outputs[0], "Reshape") is not None
    layout = [math.prod(grid)] if flattened else grid
    result = writer.op("MatMul", writer.reshape(rows, -1, *layout, weight[0].size), matrix)
    result = writer.plus(result, conv.bias)
    result = writer.transpose(result, 0, len(layout) + 1, *range(1, len(layout) + 1))
    if flattened:
        result = writer.reshape(result, -1, filters, *grid)
    writer.replace(conv.node.outputs[0], result)


def _patches(writer: graph.Writer, conv: Convolution) -> tuple[ir.Value, np.ndarray]:
    """Return the input as [batch, *grid, *patch], and the weights in the patch's order."""
    source, count, channels = conv.node.inputs[0], len(conv.extent), conv.weight.shape[1]
    grid, kernel = conv.output_extent, conv.kernel
    for axis, size in enumerate(conv.extent):
        if size != grid[axis] * kernel[axis]:
            source = writer.slice(source, axis + 2, 0, grid[axis] * kernel[axis])
    split = [size for pair in zip(grid, kernel, strict=True) for size in pair]
    if graph.producer(source, "Transpose"):  # It was channels-last: keep channels together.
        source = writer.transpose(source, 0, *range(2, count + 2), 1)
        source = writer.reshape(source, -1, *split, channels)
        perm = [0, *range(1, 2 * count, 2), *range(2, 2 * count + 1, 2), 2 * count + 1]
        return writer.transpose(source, *perm), np.moveaxis(conv.weight, 1, -1)
    source = writer.reshape(source, -1, channels, *split)
    perm = [0, *range(2, 2 * count + 1, 2), 1, *range(3, 2 * count + 2, 2)]
    return writer.transpose(source, *perm), conv.weight


PASS = Pattern(
    name="patch_matmul",
    help="Compute a convolution over separate patches as a MatMul",
    order=340,
    gpu=Prior.POSSIBLE,
    cpu=Prior.POSSIBLE,
    match=_match,
    replace=_replace,
    needs_sizes=True,
)
