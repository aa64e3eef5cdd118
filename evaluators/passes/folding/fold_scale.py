"""Folds a constant factor for each channel, such as a layer scale, into the linear layer before it.

Scaling a layer's output channel is scaling its weights and bias. A Transpose may stand between.
"""

from dataclasses import dataclass

import onnx_ir as ir

from routetune.evaluators.model import graph
from routetune.evaluators.model.tensors import Array
from routetune.evaluators.passes.affine import Linear, linear_making, per_channel
from routetune.evaluators.passes.base import Pattern
from routetune.evaluators.passes.traits import Prior


@dataclass(frozen=True)
class _Match:
    """The Mul, the layer before it, and the order of any Transpose between."""

    node: ir.Node
    linear: Linear
    scale: Array
    perm: list[int]


def _match(node: ir.Node) -> _Match | None:
    for source, factor in graph.both_orders(node if graph.is_op(node, "Mul") else None):
        array = graph.weights(factor)
        if array is None or array.ndim > (graph.rank(source) or 1):
            continue
        perm = []
        if transpose := graph.sole_producer(source, "Transpose"):
            perm, source = graph.permutation(transpose), transpose.inputs[0]
        linear = linear_making(source)
        if linear is None or not graph.is_private(linear.output) or (transpose and not perm):
            continue
        axis = linear.channel_axis
        if perm:
            axis = perm.index(axis + len(perm)) - len(perm)
        if (scale := per_channel(array, linear.channels, axis)) is not None:
            return _Match(node, linear, scale, perm)
    return None


def _replace(match: _Match) -> None:
    writer = graph.Writer(match.linear.node, "scale")
    result = match.linear.scaled(writer, match.scale)
    if match.perm:
        result = writer.transpose(result, *match.perm)
    writer.replace(match.node.outputs[0], result)


PASS = Pattern(
    name="fold_scale",
    help="Fold a constant factor into the layer before it",
    order=60,
    gpu=Prior.LIKELY,
    cpu=Prior.POSSIBLE,
    match=_match,
    replace=_replace,
)
