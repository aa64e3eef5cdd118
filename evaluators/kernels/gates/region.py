"""Matches activation(a) × b, as in SwiGLU and GeGLU. The two may be halves of one product."""

from functools import partial

import onnx_ir as ir

from routetune.evaluators.kernels import activations
from routetune.evaluators.kernels.base import PER_THREAD
from routetune.evaluators.kernels.gates.call import Gate
from routetune.evaluators.kernels.lowering import Lowering
from routetune.evaluators.kernels.regions import Kernel, Region
from routetune.evaluators.kernels.views import View
from routetune.evaluators.model import graph
from routetune.evaluators.model.graph import Value, fixed_shape
from routetune.evaluators.passes.traits import Prior


def _match(node: ir.Node) -> Region | None:
    shape = fixed_shape(node.outputs[0]) if graph.is_op(node, "Mul") else []
    if not shape or shape[-1] % PER_THREAD:
        return None
    for activated, value in graph.both_orders(node):
        found = activations.ending_in(activated.producer()) if activated else None
        if found and fixed_shape(found[1]) == fixed_shape(value) == shape:
            lower = partial(_lower, node.outputs[0], activated, *found, value)
            return Region(node, [found[1], value], node.outputs[0], lower)
    return None


def _lower(
    result: ir.Value,
    activated: Value,
    activation: str,
    gate: Value,
    value: Value,
    lowering: Lowering,
) -> Gate:
    out = lowering.result(result)
    if lowering.is_made(activated):  # By a product's epilogue.
        activation, gate = "none", activated

    def matrix(view: View) -> View | None:
        rows = view.reshaped([out.size // out.shape[-1], out.shape[-1]])
        return rows if rows and rows.has_whole_words else None

    gates, values = (matrix(lowering.operand(each, matrix)) for each in (gate, value))
    assert gates and values
    return Gate(gate=gates, value=values, activation=activation, out=out)


PASS = Kernel(
    name="cuda_gates",
    help="Run gated activations in a kernel of ours",
    gpu=Prior.LIKELY,
    match=_match,
)
