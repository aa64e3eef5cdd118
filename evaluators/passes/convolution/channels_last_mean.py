"""Takes the mean over an image's pixels with its channels last.

Convolutions on tensor cores keep channels last. A mean over the last two of NCHW's axes makes the
compiler copy the image into that order first. Written over a Transpose, it reads the image as it
lies. The same elements are averaged either way.
"""

import onnx_ir as ir

from routetune.evaluators.model import graph
from routetune.evaluators.passes.base import Pattern
from routetune.evaluators.passes.traits import Prior


def _match(node: ir.Node) -> ir.Node | None:
    is_mean = graph.is_op(node, "ReduceMean") and graph.reduced_axes(node) == [-2, -1]
    if not (is_mean or graph.is_op(node, "GlobalAveragePool")) or graph.rank(node.inputs[0]) != 4:
        return None
    return node


def _replace(node: ir.Node) -> None:
    writer = graph.Writer(node, "channels_last")
    pixels = writer.transpose(node.inputs[0], 0, 2, 3, 1)
    mean = writer.op("ReduceMean", pixels, writer.integers(1, 2))
    writer.replace(node.outputs[0], writer.transpose(mean, 0, 3, 1, 2))


PASS = Pattern(
    name="channels_last_mean",
    help="Average over pixels with the channels last",
    order=440,
    gpu=Prior.ON_REQUEST,
    cpu=Prior.POSSIBLE,
    match=_match,
    replace=_replace,
    opset=18,
)
