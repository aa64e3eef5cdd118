"""Finds the part of an encoder that computes each position apart from the others."""

import onnx_ir as ir

from routetune.evaluators.model import graph, symbols

_ALSO_ELEMENTWISE = ("Clip", "LeakyRelu", "Softplus", "Exp", "Identity")


def find(nodes: ir.Graph, axes: symbols.Dims, spared: set[ir.Node]) -> list[ir.Node]:
    """The products with weights, and the nodes after them that treat each position alone.

    `axes` are the dimensions of the batch and of its tokens. No `spared` node is taken.
    """
    tokens: set[ir.Value] = set()

    def has_tokens(value: ir.Value) -> bool:
        dims = symbols.dims(value)
        return value in tokens or (len(dims) == 3 and dims[:2] == axes)

    found: list[ir.Node] = []
    for node in nodes:
        varying = varying_inputs(node)
        if varying and node not in spared and all(map(has_tokens, varying)):
            outside = [value for value in varying if value.producer() not in found]
            is_worthwhile = node.op_type == "MatMul" or len(outside) < len(varying)
            # One number for each position is a mask, which must still zero the padding.
            applies_mask = any(symbols.dims(value)[-1:] == [1] for value in outside)
            if _keeps_positions_apart(node) and is_worthwhile and not applies_mask:
                found.append(node)
                tokens.update(node.outputs)
    return found


def varying_inputs(node: ir.Node) -> list[ir.Value]:
    """Those of its inputs that are not constants."""
    return [v for v in node.inputs if v is not None and ir.convenience.get_const_tensor(v) is None]


def _keeps_positions_apart(node: ir.Node) -> bool:
    constants = [each for value in node.inputs if (each := graph.constant(value)) is not None]
    if graph.is_op(node, "MatMul"):
        return graph.rank(node.inputs[1]) == 2 and graph.weights(node.inputs[1]) is not None
    if graph.is_op(node, "LayerNormalization", "RMSNormalization"):
        return graph.attribute(node, "axis", -1) in (-1, 2)
    if graph.is_op(node, "Split"):
        return graph.attribute(node, "axis", 0) in (-1, 2)
    if graph.is_op(node, "ReduceMean"):
        return graph.reduced_axes(node) == [-1]
    is_along_channels = all(c.ndim <= 3 and c.size == (c.shape or (1,))[-1] for c in constants)
    return graph.is_op(node, *graph.ELEMENTWISE, *_ALSO_ELEMENTWISE) and is_along_channels
