"""Folds a constant factor and then a constant shift into the convolution before them.

That is how a frozen BatchNorm is exported. Both are for each channel, and commute with the layer.
"""

from dataclasses import dataclass

import onnx_ir as ir

from routetune.evaluators.model.tensors import Array
from routetune.evaluators.rewrites import graph
from routetune.evaluators.rewrites.affine import Linear, linear_making, per_channel
from routetune.evaluators.rewrites.base import Pattern


@dataclass(frozen=True)
class Match:
    """The Add, and what goes into the layer."""

    node: ir.Node
    linear: Linear
    scale: Array
    shift: Array


def _for_each_channel(value: graph.Value, conv: Linear) -> Array | None:
    array = graph.weights(value)
    if array is None or array.ndim > conv.weight.ndim:
        return None
    return per_channel(array, conv.channels, conv.channel_axis)


def _match(node: ir.Node) -> Match | None:
    if not graph.is_op(node, "Add"):
        return None
    for scaled, addend in graph.both_orders(node):
        for source, factor in graph.both_orders(graph.sole_producer(scaled, "Mul")):
            conv = linear_making(source) if graph.sole_producer(source, "Conv") else None
            if conv is None:
                continue
            scale, shift = _for_each_channel(factor, conv), _for_each_channel(addend, conv)
            if scale is not None and shift is not None:
                return Match(node, conv, scale, shift)
    return None


def _replace(match: Match) -> None:
    writer = graph.Writer(match.linear.node, "affine")
    writer.replace(match.node.outputs[0], match.linear.scaled(writer, match.scale, match.shift))


REWRITE = Pattern(
    name="fold_affine",
    help="Fold a constant factor and shift into the convolution before them",
    match=_match,
    replace=_replace,
)
