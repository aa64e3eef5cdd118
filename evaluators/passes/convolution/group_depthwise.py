"""Runs a large depthwise convolution as a grouped one, so that it can use tensor cores.

Each group's weights are diagonal: a channel meets its own filter, and zeros for its neighbours.
"""

import numpy as np
import onnx_ir as ir

from routetune.evaluators.model import graph
from routetune.evaluators.model.tensors import Array
from routetune.evaluators.passes.base import Pattern
from routetune.evaluators.passes.traits import Prior

_GROUP_WIDTH = 8
# With a smaller kernel the layer waits on memory, not on arithmetic.
_LEAST_TAPS = 25


def _match(node: ir.Node) -> tuple[ir.Node, Array] | None:
    weight = graph.weights(node.inputs[1]) if graph.is_op(node, "Conv") else None
    if weight is None or weight.shape[:2] != (graph.attribute(node, "group"), 1):
        return None
    pays = weight[0].size >= _LEAST_TAPS and len(weight) % _GROUP_WIDTH == 0
    return (node, weight) if pays else None


def _replace(match: tuple[ir.Node, Array]) -> None:
    node, weight = match
    channels = np.arange(len(weight))
    grouped = np.zeros((len(weight), _GROUP_WIDTH, *weight.shape[2:]), weight.dtype)
    grouped[channels, channels % _GROUP_WIDTH] = weight[:, 0]
    node.replace_input_with(1, graph.Writer(node, "grouped").constant(grouped))
    node.attributes["group"] = ir.AttrInt64("group", len(weight) // _GROUP_WIDTH)


PASS = Pattern(
    name="group_depthwise",
    help="Run large depthwise convolutions in groups of eight channels",
    order=420,
    gpu=Prior.ON_REQUEST,
    cpu=Prior.ON_REQUEST,
    match=_match,
    replace=_replace,
)
