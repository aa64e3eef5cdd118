"""Stops ONNX Runtime from quantizing a layer that a repair has kept in fp32.

It does that to a Conv or Gemm between a DequantizeLinear and a QuantizeLinear, with one scale for
all the weights. The guard is in the graph, so it holds in any session that opens the exported file.
"""

from collections.abc import Collection

import onnx_ir as ir

from routetune.evaluators.model import graph
from routetune.evaluators.passes.affine import linear_from
from routetune.evaluators.passes.precision import quantize

# ONNX Runtime moves the two across these, or absorbs them.
_CROSSED = ("MaxPool", "Reshape", "Transpose", "Squeeze", "Unsqueeze", "Slice", "Relu", "Clip")


def guard(model: ir.Model, keep: Collection[str]) -> None:
    """Give each such layer a copy of its input: a Sum of one, which no optimizer removes."""
    for layer in quantize.layers(model):
        node, output = layer.node, (linear_from(layer.node) or layer).output
        if node.name in keep and _was_rounded(node.inputs[0]) and _will_be_rounded(output):
            node.replace_input_with(0, graph.Writer(node, "kept").op("Sum", node.inputs[0]))


def _was_rounded(value: graph.Value) -> bool:
    while node := graph.producer(value, *_CROSSED):
        value = node.inputs[0]
    return graph.producer(value, "DequantizeLinear") is not None


def _will_be_rounded(value: ir.Value) -> bool:
    while node := graph.sole_user(value, *_CROSSED):
        value = node.outputs[0]
    return graph.sole_user(value, "QuantizeLinear") is not None
