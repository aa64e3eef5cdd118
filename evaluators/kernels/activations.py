"""Reads an activation, written out or not, under its name in activations.cuh."""

import onnx_ir as ir

from routetune.evaluators.model import graph
from routetune.evaluators.model.graph import Value
from routetune.evaluators.passes.activations import gelu


def ending_in(node: ir.Node | None) -> tuple[str, Value] | None:
    """The activation whose last node this is, and its input."""
    if node is None:
        return None
    if graph.is_op(node, "Relu"):
        return "relu", node.inputs[0]
    if found := gelu.in_any_form(node):
        return "tanh_gelu" if found.approximate == "tanh" else "gelu", found.source
    for source, gate in graph.both_orders(node if graph.is_op(node, "Mul") else None):
        if graph.source(gate, "Sigmoid") is source:
            return "silu", source
    return None
