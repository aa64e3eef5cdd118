"""Reads an activation, written out or not, under its name in activations.cuh."""

import math

import onnx_ir as ir

from routetune.evaluators.kernels.regions import leads_only_to
from routetune.evaluators.model import graph
from routetune.evaluators.model.graph import Value
from routetune.evaluators.passes.activations import gelu

_OPERATORS = {"Relu": "relu", "HardSwish": "hard_swish"}
_OF_GATES = {"sigmoid": "silu", "hard_sigmoid": "hard_swish"}
_PARTS = (*graph.ELEMENTWISE, "Clip", "HardSigmoid", "HardSwish")
_LONGEST = 9  # Nodes in a row, in the tanh GELU written out.


def ending_in(node: ir.Node | None) -> tuple[str, Value] | None:
    """The activation whose last node this is, and its input."""
    if node is None:
        return None
    if graph.is_op(node, *_OPERATORS):
        return _OPERATORS[node.op_type], node.inputs[0]
    if graph.is_op(node, "Clip") and [graph.scalar(each) for each in node.inputs[1:]] == [0, 6]:
        return "relu6", node.inputs[0]
    if found := gelu.in_any_form(node):
        return "tanh_gelu" if found.approximate == "tanh" else "gelu", found.source
    for source, factor in graph.both_orders(node if graph.is_op(node, "Mul") else None):
        if (gate := gate_making(factor)) and gate[1] is source:
            return _OF_GATES[gate[0]], source
    return None


def gate_making(value: Value) -> tuple[str, Value] | None:
    """The activation between 0 and 1 that makes the value, and its input."""
    if node := graph.producer(value, "Sigmoid"):
        return "sigmoid", node.inputs[0]
    if node := graph.producer(value, "HardSigmoid"):
        slope, middle = graph.attribute(node, "alpha", 0.2), graph.attribute(node, "beta", 0.5)
        if math.isclose(slope, 1 / 6, rel_tol=1e-6) and middle == 0.5:
            return "hard_sigmoid", node.inputs[0]
    return None


def following(value: ir.Value) -> tuple[str, ir.Value] | None:
    """The activation that alone reads the value, and its result."""
    values = [value]
    for _ in range(_LONGEST):
        users = (user for each in values for user in each.consumers())
        nodes = dict.fromkeys(user for user in users if graph.is_op(user, *_PARTS))
        for node in nodes:
            kind, source = ending_in(node) or ("", None)
            if source is value:
                return (kind, node.outputs[0]) if leads_only_to(value, node.outputs[0]) else None
        values = [node.outputs[0] for node in nodes]
    return None
