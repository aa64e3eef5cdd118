"""Keeps the two products of a gated layer apart, as in GEGLU or SwiGLU.

TensorRT merges products that read one input, writes both results out, and gates them in a kernel of
its own. So one product reads a copy of the input with every other channel negated, and has those
rows of its weight negated too. The activation and the gating are then fused with the products.
"""

import math
from dataclasses import dataclass

import numpy as np
import onnx_ir as ir

from routetune.evaluators.model.tensors import Array
from routetune.evaluators.rewrites import graph
from routetune.evaluators.rewrites.affine import Linear, linear_making
from routetune.evaluators.rewrites.base import Pattern

# With fewer, the products only stream their weights.
_LEAST_ROWS = 256
_LONGEST_ACTIVATION = 12


@dataclass(frozen=True)
class _Projection:
    """Some of a layer's output channels, and the value that holds them."""

    layer: Linear
    channels: slice
    output: ir.Value

    @property
    def source(self) -> graph.Value:
        return self.layer.node.inputs[0]

    @property
    def matrix(self) -> Array:
        return self.layer.matrix[:, self.channels]

    def of(self, writer: graph.Writer, rows: ir.Value, matrix: Array) -> ir.Value:
        """Write it for these rows, with this weight."""
        product = writer.op("MatMul", rows, writer.constant(matrix))
        if self.layer.bias is None:
            return product
        return writer.op("Add", product, writer.constant(self.layer.bias[self.channels]))


@dataclass(frozen=True)
class _Match:
    """A Mul of one projection by the activation of another."""

    node: ir.Node
    values: _Projection
    gate: _Projection
    activated: graph.Value


def _match(node: ir.Node) -> _Match | None:
    for activated, plain in graph.both_orders(node if graph.is_op(node, "Mul") else None):
        values = _projection(plain)
        gate = _before_activation(activated) if values and graph.is_private(values.output) else None
        if values and gate and gate.source is values.source:
            rows = math.prod(size or 1 for size in graph.sizes(gate.source)[:-1])
            if rows >= _LEAST_ROWS and gate.matrix.shape == values.matrix.shape:
                return _Match(node, values, gate, activated)
    return None


def _projection(value: graph.Value) -> _Projection | None:
    """A product's whole output, or one of two halves of it."""
    split = graph.producer(value, "Split")
    layer = linear_making(split.inputs[0] if split else value)
    if value is None or layer is None or not layer.is_plain_product:
        return None
    if split is None:
        return _Projection(layer, slice(None), value)
    half = layer.channels // 2
    if [graph.sizes(each)[-1:] for each in split.outputs] != [[half], [half]]:
        return None
    start = half * (value.index() or 0)
    return _Projection(layer, slice(start, start + half), value)


def _before_activation(value: graph.Value) -> _Projection | None:
    """The one projection that the value is an elementwise function of."""
    found: dict[graph.Value, _Projection] = {}
    steps: set[ir.Node] = set()
    waiting = [value]
    while waiting and len(steps) <= _LONGEST_ACTIVATION:
        each = waiting.pop()
        step = graph.producer(each, *graph.ELEMENTWISE)
        if projection := _projection(each):
            found[each] = projection
        elif step is None:
            return None
        elif step not in steps:
            steps.add(step)
            waiting += [given for given in step.inputs if graph.scalar(given, each) is None]
    return next(iter(found.values())) if steps and len(found) == 1 and not waiting else None


def _replace(match: _Match) -> None:
    """All is computed on plain rows, since only then is it fused."""
    gate, values = match.gate, match.values
    writer = graph.Writer(match.node, "gated")
    inputs, outputs = gate.matrix.shape
    rows = writer.reshape(gate.source, -1, inputs)
    activated = _again(writer, match.activated, {gate.output: gate.of(writer, rows, gate.matrix)})
    signs = np.resize(np.array([1, -1], values.matrix.dtype), inputs)
    copy = writer.reshape(writer.op("Mul", gate.source, writer.constant(signs)), -1, inputs)
    gated = writer.op("Mul", values.of(writer, copy, values.matrix * signs[:, None]), activated)
    leading = writer.op("Shape", gate.source, end=-1)
    shape = writer.op("Concat", leading, writer.integers(outputs), axis=0)
    writer.replace(match.node.outputs[0], writer.op("Reshape", gated, shape))


def _again(
    writer: graph.Writer, value: graph.Value, written: dict[graph.Value, ir.Value]
) -> ir.Value:
    """Write the steps of an activation again, from the values that are written already."""
    if value not in written:
        if (constant := graph.constant(value)) is not None:
            written[value] = writer.constant(constant.reshape(()))
        else:
            step = graph.producer(value, *graph.ELEMENTWISE)
            assert step is not None
            operands = [_again(writer, each, written) for each in step.inputs]
            written[value] = writer.op(step.op_type, *operands, **step.attributes)
    return written[value]


REWRITE = Pattern(
    name="gated_product",
    help="Keep the two products of a gated layer apart, so that the gating is fused with them",
    match=_match,
    replace=_replace,
    opset=15,
    needs_sizes=True,
)
