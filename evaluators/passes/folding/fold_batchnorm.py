"""Folds BatchNormalization into the Conv or Gemm before it.

At inference it is a scale and a shift for each channel, and both commute with a linear layer.
"""

import numpy as np
import onnx_ir as ir

from routetune.evaluators.model import graph
from routetune.evaluators.passes.affine import Linear, linear_making
from routetune.evaluators.passes.base import Pattern
from routetune.evaluators.passes.traits import Prior


def _match(node: ir.Node) -> tuple[ir.Node, Linear] | None:
    if not graph.is_op(node, "BatchNormalization") or len(node.outputs) > 1:
        return None
    layer = graph.sole_producer(node.inputs[0], "Conv", "Gemm")
    if layer is None or graph.attribute(node, "training_mode"):
        return None
    linear = linear_making(node.inputs[0])
    if linear is None or any(graph.weights(value) is None for value in node.inputs[1:]):
        return None
    return node, linear


def _replace(match: tuple[ir.Node, Linear]) -> None:
    node, linear = match
    gain, shift, mean, variance = (
        np.asarray(graph.weights(v), np.float64) for v in node.inputs[1:]
    )
    scale = gain / np.sqrt(variance + graph.attribute(node, "epsilon", 1e-5))
    writer = graph.Writer(linear.node, "batchnorm")
    writer.replace(node.outputs[0], linear.scaled(writer, scale, shift - mean * scale))


PASS = Pattern(
    name="fold_batchnorm",
    help="Fold BatchNormalization into the layer before it",
    order=50,
    gpu=Prior.LIKELY,
    cpu=Prior.POSSIBLE,
    match=_match,
    replace=_replace,
)
