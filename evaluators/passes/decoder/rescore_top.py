"""Computes a decoder's largest logits a second time, each from its own row of the weights.

That changes nothing in fp32. In 8 bits, the output layer makes most of a small decoder's error and
takes half its time. Quantized, it then only has to find the likeliest tokens: the rows that are
gathered for them are no layer's weight, and stay in fp32.
"""

import numpy as np
import onnx_ir as ir

from routetune.evaluators.model import graph
from routetune.evaluators.passes.affine import Linear, linear_making
from routetune.evaluators.passes.base import Pattern
from routetune.evaluators.passes.traits import Load, Prior

_RESCORED = 32
_SMALLEST_VOCABULARY = 4096


def _match(node: ir.Node) -> Linear | None:
    output = node.outputs[0]
    if not output.is_graph_output() or graph.rank(output) != 3 or not _grows_a_cache(node.graph):
        return None
    layer = linear_making(output)
    if layer is None or layer.node.op_type != "MatMul" or layer.weight.dtype != np.float32:
        return None
    return layer if layer.channels >= _SMALLEST_VOCABULARY else None


def _grows_a_cache(scope: ir.Graph | None) -> bool:
    pasts = [graph.source(value, "Concat") for value in scope.outputs] if scope else []
    return any(past and past.is_graph_input() for past in pasts)


def _replace(layer: Linear) -> None:
    writer = graph.Writer(layer.node, "rescore_top")
    hidden, last = layer.node.inputs[0], writer.integers(-1)
    rough = layer.rebuilt(writer, hidden, layer.weight, layer.bias)
    _, tokens = writer.ops(2, "TopK", rough, writer.integers(_RESCORED), axis=-1, sorted=0)
    rows = writer.op("Gather", _table(layer, writer), tokens)
    products = writer.op("MatMul", rows, writer.op("Unsqueeze", hidden, last))
    exact = writer.op("Squeeze", products, last)
    if layer.bias is not None:
        exact = writer.op("Add", exact, writer.op("Gather", writer.constant(layer.bias), tokens))
    writer.replace(layer.output, writer.op("ScatterElements", rough, tokens, exact, axis=-1))


def _table(layer: Linear, writer: graph.Writer) -> ir.Value:
    """The weights with a row for each token. Tied embeddings are that already."""
    table = layer.weight.T
    for value in writer.graph.initializers.values():
        if value.shape == table.shape and np.array_equal(graph.constant(value), table):  # type: ignore[arg-type]
            return value
    return writer.constant(table)


PASS = Pattern(
    name="rescore_top",
    help="Compute a decoder's 32 largest logits again in fp32",
    order=610,
    gpu=Prior.NEVER,
    cpu=Prior.LIKELY,
    likely_for=(Load.WEIGHTS, Load.PRODUCTS, Load.OTHER),
    match=_match,
    replace=_replace,
)
