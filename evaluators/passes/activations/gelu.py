"""Writes 0.5 · x · (1 + erf(x / √2)), or its tanh form, as one Gelu, which is defined as those."""

import math
from dataclasses import dataclass

import onnx_ir as ir

from routetune.evaluators.model import graph
from routetune.evaluators.model.graph import Value, both_orders, is_scalar, producer
from routetune.evaluators.passes.base import Pattern
from routetune.evaluators.passes.traits import Prior

CUBIC = 0.044715


@dataclass(frozen=True)
class Gelu:
    """A GELU in the graph, by its last node."""

    node: ir.Node
    source: Value
    approximate: str


def written_out(node: ir.Node) -> Gelu | None:
    """Match at the last of the two products, whichever order the three factors come in."""
    for first, rest in both_orders(node if graph.is_op(node, "Mul") else None):
        for second, third in both_orders(producer(rest, "Mul")):
            for half, source, gate in (
                (first, second, third),
                (second, first, third),
                (second, third, first),
            ):
                if is_scalar(half, 0.5, source) and (form := _form(gate, source)):
                    return Gelu(node, source, form)
    return None


def in_any_form(node: ir.Node) -> Gelu | None:
    """Match a Gelu node, or the last node of one that is written out."""
    if graph.is_op(node, "Gelu"):
        return Gelu(node, node.inputs[0], graph.attribute(node, "approximate", "none"))
    return written_out(node)


def write(gelu: Gelu) -> None:
    """Replace it by a Gelu node."""
    writer = graph.Writer(gelu.node, "gelu")
    writer.replace(
        gelu.node.outputs[0], writer.op("Gelu", gelu.source, approximate=gelu.approximate)
    )


def _form(gate: Value, source: Value) -> str | None:
    for one, curve in both_orders(producer(gate, "Add")):
        node = producer(curve, "Erf", "Tanh")
        if node is None or not is_scalar(one, 1, source):
            continue
        if node.op_type == "Erf":
            return "none" if _scaled(node.inputs[0], math.sqrt(0.5)) is source else None
        inner = producer(_scaled(node.inputs[0], math.sqrt(2 / math.pi)), "Add")
        if any(a is source and _is_cube(_scaled(b, CUBIC), source) for a, b in both_orders(inner)):
            return "tanh"
    return None


def _scaled(value: Value, factor: float) -> Value:
    """What the value is `factor` times of."""
    if quotient := producer(value, "Div"):
        source, divisor = quotient.inputs
        return source if is_scalar(divisor, 1 / factor, source) else None
    return next(
        (a for a, b in both_orders(producer(value, "Mul")) if is_scalar(b, factor, a)), None
    )


def _is_cube(value: Value, source: Value) -> bool:
    if power := producer(value, "Pow"):
        return power.inputs[0] is source and graph.scalar(power.inputs[1], source) == 3
    squares = (producer(b, "Mul") for a, b in both_orders(producer(value, "Mul")) if a is source)
    return any(square and square.inputs == (source, source) for square in squares)


PASS = Pattern(
    name="gelu",
    help="Fuse a written-out GELU",
    order=100,
    gpu=Prior.ON_REQUEST,
    cpu=Prior.LIKELY,
    match=written_out,
    replace=write,
    opset=20,
)
