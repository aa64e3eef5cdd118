"""Takes the mean over an image's pixels as a pooling whose window is the whole image.

The compiler fuses a mean with the activation before it, into a kernel that is slow on a large
image. A pooling stays a kernel of its own. A large image is first pooled in blocks, which gives
more threads work. The same elements are averaged either way.
"""

import onnx_ir as ir

from routetune.evaluators.model import graph
from routetune.evaluators.passes.base import Pattern
from routetune.evaluators.passes.traits import Prior

# TensorRT refuses a larger pooling window.
_MOST_PIXELS = 100_000
_LARGE_IMAGE = 2_000
_BLOCK_SIDES = (4, 5, 3, 2, 1)


def _match(node: ir.Node) -> tuple[ir.Node, list[int]] | None:
    is_mean = graph.is_op(node, "ReduceMean") and graph.reduced_axes(node) == [-2, -1]
    if not (is_mean or graph.is_op(node, "GlobalAveragePool")):
        return None
    image = node.inputs[0]
    extent = [size for size in graph.sizes(image)[2:] if size]
    if image is None or graph.rank(image) != 4 or len(extent) != 2:
        return None
    is_float = image.dtype in (ir.DataType.FLOAT, ir.DataType.FLOAT16)
    return (node, extent) if is_float and 1 < extent[0] * extent[1] < _MOST_PIXELS else None


def _replace(match: tuple[ir.Node, list[int]]) -> None:
    node, extent = match
    writer = graph.Writer(node, "pooled")
    image = node.inputs[0]
    block = [next(side for side in _BLOCK_SIDES if size % side == 0) for size in extent]
    if extent[0] * extent[1] >= _LARGE_IMAGE and max(block) > 1:
        image = writer.op("AveragePool", image, kernel_shape=block, strides=block)
        extent = [size // side for size, side in zip(extent, block, strict=True)]
    writer.replace(node.outputs[0], writer.op("AveragePool", image, kernel_shape=extent))


PASS = Pattern(
    name="pooled_mean",
    help="Average over pixels with a pooling",
    order=430,
    gpu=Prior.LIKELY,
    cpu=Prior.ON_REQUEST,
    match=_match,
    replace=_replace,
    needs_sizes=True,
)
