"""Runs a 3×3 convolution of a doubled image on the image as it was, with 4/9 of the products.

Doubling by nearest neighbour repeats each pixel, so the 3×3 window of an output pixel covers only
2×2 original ones, and the taps that fall on the same pixel add up. Which taps those are depends on
whether the output's row and column are even or odd. One convolution computes all four cases as
channels, and they are then interleaved.
"""

import numpy as np
import onnx_ir as ir

from routetune.evaluators.model import graph
from routetune.evaluators.passes.base import Pattern
from routetune.evaluators.passes.convolution.layers import Convolution, convolution
from routetune.evaluators.passes.traits import Prior

# For an even and an odd output: the taps that fall on the first pixel, and on the second.
_TAPS = np.array([[[1, 0, 0], [0, 1, 1]], [[1, 1, 0], [0, 0, 1]]])
# The roundings under which output pixels 2i and 2i + 1 both come from pixel i.
_NEAREST = ("round_prefer_floor", "round_prefer_ceil")
_REPEATS = {
    "asymmetric": ("floor", "round_prefer_floor"),
    "half_pixel": _NEAREST,
    "pytorch_half_pixel": _NEAREST,
}


def _doubled(value: graph.Value) -> graph.Value:
    """The image that was doubled to make this one."""
    node = graph.sole_producer(value, "Resize")
    if node is None or graph.attribute(node, "mode", "nearest") != "nearest":
        return None
    coordinates = graph.attribute(node, "coordinate_transformation_mode", "half_pixel")
    if graph.attribute(node, "nearest_mode", _NEAREST[0]) not in _REPEATS.get(coordinates, ()):
        return None
    scales = graph.constant(graph.operand(node, 2))
    is_by_size = graph.operand(node, 3) is not None
    if not is_by_size and (scales is None or not set(scales.tolist()) <= {1, 2}):
        return None
    before, after = graph.sizes(node.inputs[0]), graph.sizes(value)
    twice = [*before[:2], *(2 * (size or 0) for size in before[2:])]
    return node.inputs[0] if after == twice else None


def _match(node: ir.Node) -> tuple[Convolution, graph.Value] | None:
    conv = convolution(node)
    if conv is None or conv.kernel != [3, 3] or conv.strides != [1, 1] or conv.is_dilated:
        return None
    source = _doubled(node.inputs[0])
    if source is None or conv.pads_before + conv.pads_after != [1] * 4:
        return None
    return conv, source


def _replace(match: tuple[Convolution, graph.Value]) -> None:
    conv, source = match
    writer = graph.Writer(conv.node, "subpixel")
    filters, channels = conv.weight.shape[:2]
    height, width = (size // 2 for size in conv.extent)
    weight = np.einsum("pai,qbj,ocij->pqocab", _TAPS, _TAPS, conv.weight, optimize=True)
    parameters = [writer.constant(weight.reshape(-1, channels, 2, 2), conv.weight.dtype)]
    if conv.bias is not None:
        parameters.append(writer.op("Tile", conv.bias, writer.integers(4)))
    cases = writer.transpose(writer.op("Conv", source, *parameters, pads=[1] * 4), 0, 2, 3, 1)

    def pixels(row: int, column: int) -> ir.Value:
        first = (2 * row + column) * filters
        part = writer.slice(cases, 3, first, first + filters)
        part = writer.slice(writer.slice(part, 1, row, row + height), 2, column, column + width)
        return writer.reshape(part, -1, height, 1, width, filters)

    rows = [writer.op("Concat", pixels(row, 0), pixels(row, 1), axis=4) for row in (0, 1)]
    image = writer.reshape(writer.op("Concat", *rows, axis=2), -1, *conv.extent, filters)
    writer.replace(conv.node.outputs[0], writer.transpose(image, 0, 3, 1, 2))


PASS = Pattern(
    name="subpixel_conv",
    help="Convolve an image before it is doubled, not after",
    order=280,
    gpu=Prior.LIKELY,
    cpu=Prior.POSSIBLE,
    match=_match,
    replace=_replace,
    needs_sizes=True,
)
