"""Computes a GELU between two products in six steps, with its constants moved into their weights.

The compiler runs an activation inside the product before it, where each step adds to the time.
The tanh form, x/2 · (1 + tanh(a·x + b·x³)), has nine. With z = c·x and c³ = b it is
(z + z · tanh(z · (z² + a/c))) / 2c, and the two products take the factors c and 1/2c.
Approximate where the model has the erf form: the two differ by at most 0.0005 at any input.
"""

import math

import onnx_ir as ir

from routetune.evaluators.model import graph
from routetune.evaluators.passes.activations import gelu
from routetune.evaluators.passes.affine import Linear, linear_from, linear_making
from routetune.evaluators.passes.base import Pattern
from routetune.evaluators.passes.traits import Prior

_A = math.sqrt(2 / math.pi)
_C = (_A * gelu.CUBIC) ** (1 / 3)


def _reader(value: ir.Value, *op_types: str) -> ir.Node | None:
    """The one node that reads the value's data, as its first operand."""
    uses = [(user, slot) for user, slot in value.uses() if user.op_type != "Shape"]
    if len(uses) != 1 or value.is_graph_output():
        return None
    user, slot = uses[0]
    return user if slot == 0 and graph.is_op(user, *op_types) else None


def _match(node: ir.Node) -> tuple[Linear, Linear] | None:
    """The layers before and after a GELU."""
    found = gelu.in_any_form(node)
    if found is None:
        return None
    # A Gemm takes rows only, so it has a Reshape on each side.
    before = graph.source(found.source, "Reshape")
    after = _reader(node.outputs[0], "Reshape")
    reader = _reader((after or node).outputs[0], "MatMul", "Gemm")
    first = linear_making(before or found.source)
    second = linear_from(reader) if reader else None
    if not (first and second and first.is_plain_product and second.is_plain_product):
        return None
    takes_rows = graph.rank(first.output) == graph.rank(second.output) == 2
    if (before or after) and not takes_rows:
        return None
    return (first, second) if first.channels == second.matrix.shape[0] else None


def _product(
    writer: graph.Writer, rows: ir.Value, layer: Linear, on_weight: float, on_bias: float
) -> ir.Value:
    dtype = layer.weight.dtype
    result = writer.op("MatMul", rows, writer.constant(layer.matrix * on_weight, dtype))
    if layer.bias is None:
        return result
    return writer.op("Add", result, writer.constant(layer.bias * on_bias, dtype))


def _replace(match: tuple[Linear, Linear]) -> None:
    first, second = match
    writer = graph.Writer(second.node, "lean_gelu")
    source = first.node.inputs[0]
    # The steps are fused only into a product of plain rows.
    z = _product(writer, writer.reshape(source, -1, first.matrix.shape[0]), first, _C, _C)
    inner = writer.op("Add", writer.op("Mul", z, z), writer.constant(_A / _C, first.weight.dtype))
    curve = writer.op("Tanh", writer.op("Mul", z, inner))
    hidden = writer.op("Add", writer.op("Mul", z, curve), z)
    result = _product(writer, hidden, second, 1 / (2 * _C), 1)
    leading = writer.slice(writer.op("Shape", source), 0, 0, -1)
    shape = writer.op("Concat", leading, writer.integers(second.channels), axis=0)
    writer.replace(second.output, writer.op("Reshape", result, shape))


PASS = Pattern(
    name="lean_gelu",
    help="Compute GELU with tanh, with its constants moved into the weights around it",
    exact=False,
    order=230,
    gpu=Prior.LIKELY,
    cpu=Prior.ON_REQUEST,
    match=_match,
    replace=_replace,
)
