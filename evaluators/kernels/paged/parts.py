"""Reads a decoder's products and norms, each from its result back to its input."""

from dataclasses import dataclass, replace
from typing import TypeVar

import numpy as np
import onnx_ir as ir

from routetune.evaluators.kernels.lowering import Unsuited
from routetune.evaluators.model import graph, symbols
from routetune.evaluators.model.graph import Value, both_orders, producer
from routetune.evaluators.model.tensors import Array
from routetune.evaluators.passes.norms import formulas

T = TypeVar("T")


def need(found: T | None) -> T:
    """What was found. Raises `Unsuited` if nothing was."""
    if not found:
        raise Unsuited
    return found


def before_moves(value: Value) -> Value:
    """The same rows, before any Cast, and any Reshape that only joins or parts the other axes."""
    width = symbols.sizes(value)[-1:]
    while node := producer(value, "Cast", "Identity", "Reshape"):
        if node.op_type == "Reshape" and symbols.sizes(node.inputs[0])[-1:] != width:
            break
        value = node.inputs[0]
    return value


@dataclass(frozen=True, eq=False)
class Linear:
    """source × weight + bias, of which only some columns may be meant."""

    source: Value
    weight: ir.Value
    """[inputs, outputs], or the other way round if it `is_transposed`. It may be quantized."""
    is_transposed: bool
    bias: Array | None
    columns: range

    @property
    def shape(self) -> tuple[int, int]:
        """Its inputs, and all its outputs."""
        first, second = map(need, graph.sizes(self.weight))
        return (second, first) if self.is_transposed else (first, second)


def linear(result: Value) -> Linear:
    """The product that gives this value, or that it is a slice of."""
    result = before_moves(result)
    if cut := producer(result, "Split", "Slice"):
        whole = linear(cut.inputs[0])
        return replace(whole, columns=whole.columns[_columns(cut, need(result))])
    for product, addend in both_orders(producer(result, "Add")):
        if (bias := graph.weights(addend)) is not None:
            found = linear(product)
            need(found.bias is None and bias.shape == found.shape[1:])
            return replace(found, bias=bias)
    node = need(producer(result, "MatMul", "Gemm"))
    weight, bias = need(node.inputs[1]), graph.weights(graph.operand(node, 2))
    need(weight.const_value is not None or producer(weight, "DequantizeLinear"))
    need(graph.rank(weight) == 2 and not graph.attribute(node, "transA"))
    need(graph.attribute(node, "alpha", 1) == graph.attribute(node, "beta", 1) == 1)
    is_transposed = bool(graph.attribute(node, "transB"))
    outputs = need(graph.sizes(weight)[not is_transposed])
    need(graph.operand(node, 2) is None or (bias is not None and bias.shape == (outputs,)))
    return Linear(before_moves(node.inputs[0]), weight, is_transposed, bias, range(outputs))


def side_by_side(*pieces: Linear) -> tuple[Linear, ...]:
    """The whole products of one input whose columns, in turn, are those of the pieces."""
    need(all(each.source is pieces[0].source for each in pieces))
    wholes = tuple({each.weight: each for each in pieces}.values())
    wanted = [(each.weight, column) for each in pieces for column in each.columns]
    need(wanted == [(each.weight, column) for each in wholes for column in range(each.shape[1])])
    return wholes


def _columns(cut: ir.Node, result: ir.Value) -> slice:
    last = (-1, len(symbols.dims(result)) - 1)
    if cut.op_type == "Split":
        need(graph.attribute(cut, "axis", 0) in last)
        sizes = [need(symbols.sizes(each)[-1]) for each in cut.outputs]
        place = cut.outputs.index(result)
        return slice(sum(sizes[:place]), sum(sizes[: place + 1]))
    start, end, axis, step = (graph.scalar(graph.operand(cut, slot)) for slot in (1, 2, 3, 4))
    if start is None or end is None or axis not in last or step not in (None, 1):
        raise Unsuited
    return slice(int(start), int(end))


@dataclass(frozen=True, eq=False)
class Norm:
    """An RMSNorm over the last axis or, if it `centres`, a LayerNorm."""

    source: Value
    gain: Array
    shift: Array | None
    epsilon: float
    centres: bool


def norm(result: Value) -> Norm | None:
    """The norm that gives this value, as one node or as an RMSNorm that is written out."""
    if node := producer(result, "LayerNormalization", "RMSNormalization"):
        gain, shift = (graph.weights(graph.operand(node, slot)) for slot in (1, 2))
        if gain is None or (shift is None and graph.operand(node, 2)):
            return None
        epsilon, centres = graph.attribute(node, "epsilon", 1e-5), node.op_type[0] == "L"
        found = Norm(before_moves(node.inputs[0]), gain, shift, epsilon, centres)
        return found if graph.is_last_axis_norm(node) and gain.ndim == 1 else None
    for scaled, factor in both_orders(producer(result, "Mul")):
        gain, node = graph.weights(factor), producer(scaled, "Mul", "Div")
        plain = formulas.normalized_by(node) if node else None
        if plain and plain.axes == [-1] and gain is not None and np.ndim(gain) == 1:
            return Norm(before_moves(plain.source), gain, None, plain.epsilon, False)
    return None
