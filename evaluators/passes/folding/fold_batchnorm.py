"""Folds BatchNormalization into the Conv or Gemm before it.

At inference it is a scale and a shift for each channel, and both commute with a linear layer.
"""

import onnx_ir as ir

from routetune.evaluators.model import graph
from routetune.evaluators.model.tensors import Array
from routetune.evaluators.passes.affine import Linear, linear_making, of_batchnorm
from routetune.evaluators.passes.base import Pattern
from routetune.evaluators.passes.traits import Prior


def _match(node: ir.Node) -> tuple[ir.Node, Linear, Array, Array] | None:
    if not graph.is_op(node, "BatchNormalization") or len(node.outputs) > 1:
        return None
    if graph.sole_producer(node.inputs[0], "Conv", "Gemm") is None:
        return None
    linear, affine = linear_making(node.inputs[0]), of_batchnorm(node)
    return (node, linear, *affine) if linear and affine else None


def _replace(match: tuple[ir.Node, Linear, Array, Array]) -> None:
    node, linear, scale, shift = match
    writer = graph.Writer(linear.node, "batchnorm")
    writer.replace(node.outputs[0], linear.scaled(writer, scale, shift))


PASS = Pattern(
    name="fold_batchnorm",
    help="Fold BatchNormalization into the layer before it",
    order=50,
    gpu=Prior.LIKELY,
    cpu=Prior.POSSIBLE,
    match=_match,
    replace=_replace,
)
