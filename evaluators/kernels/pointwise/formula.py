"""Writes a value as a formula of pointwise.cu, if each of its elements needs only a few others."""

from collections.abc import Collection

import numpy as np
import onnx_ir as ir

from routetune.evaluators.kernels import activations, aliases, regions
from routetune.evaluators.kernels.base import MOST_ELEMENTS
from routetune.evaluators.kernels.lowering import Unsuited, Weights
from routetune.evaluators.kernels.pointwise import terms
from routetune.evaluators.kernels.pointwise.call import TYPES, Pointwise
from routetune.evaluators.kernels.pointwise.terms import Term
from routetune.evaluators.kernels.views import FP16, View
from routetune.evaluators.model import graph
from routetune.evaluators.model.graph import Value
from routetune.evaluators.passes.affine import of_batchnorm

_MOST_NODES = 100


def call_for(value: ir.Value, sources: Collection[str], weights: Weights) -> Pointwise:
    """The call that makes the value from these and from constants. Raises `Unsuited`."""
    writer, out = _Writer(sources, weights), _whole(value)
    terms.require_quick(out.size, out.size)
    formula, nodes = writer.term(value).dense(), tuple(sorted(writer.nodes))
    return Pointwise(formula=formula, sources=tuple(writer.read), out=out, nodes=nodes)


class _Writer:
    """The terms of one formula."""

    def __init__(self, sources: Collection[str], weights: Weights) -> None:
        self.read: list[View] = []
        self.nodes: set[str] = set()
        self._sources, self._weights = sources, weights

    def term(self, value: Value) -> Term:
        assert value is not None
        if value.name in self._sources:
            return self._read(_whole(value))
        if (array := graph.weights(value)) is not None and array.size == 1:
            return Term.number(array.item(), array.shape)
        out = _whole(value)
        if array is not None:
            return self._read(self._weights.add(array, array.dtype))
        if (node := value.producer()) is None or node.domain or len(self.nodes) >= _MOST_NODES:
            raise Unsuited
        self.nodes.add(str(node.name))
        if node.op_type in aliases.OPERATORS:
            return self._moved(node.inputs[0], value)
        return (self._activation(node) if out.dtype == FP16 else None) or self._computed(node)

    def _read(self, view: View) -> Term:
        if view not in self.read:
            self.read.append(view)
        return Term(f"Read<{self.read.index(view)}, {TYPES[view.dtype]}>", view)

    def _moved(self, source: Value, value: ir.Value) -> Term:
        """A chain of moves is one view, where it can be."""
        x, whole = self.term(source), _whole(source)
        if view := aliases.aliased(x.view, value):
            return Term(x.text, view)
        if view := aliases.aliased(whole, value):
            return Term(x.dense(), view)
        raise Unsuited

    def _activation(self, node: ir.Node) -> Term | None:
        """Ours are only as exact as fp16."""
        result = node.outputs[0]
        if not (found := activations.ending_in(node) or activations.gate_making(result)):
            return None
        kind, source = found
        nodes = regions.between([source], result)
        if any(each.outputs[0].name in self._sources for each in nodes):
            return None  # An earlier step began it, and may not give its input.
        self.nodes.update(str(each.name) for each in nodes)
        return self.term(source).activated(kind)

    def _computed(self, node: ir.Node) -> Term:
        match node.op_type:
            case "Cast":
                return self.term(node.inputs[0])
            case "Add" | "Sub" | "Mul" | "Div":
                return terms.binary(node.op_type, *map(self.term, node.inputs))
            case "Neg":
                return terms.binary("Mul", self.term(node.inputs[0]), Term.number(-1))
            case "Concat":
                return terms.joined([*map(self.term, node.inputs)], graph.attribute(node, "axis"))
            case "Pad":
                return self._padded(node)
            case "BatchNormalization":
                return self._normalized(node)
        raise Unsuited

    def _padded(self, pad: ir.Node) -> Term:
        x, given, filler, axes = (graph.operand(pad, slot) for slot in range(4))
        pads, number = graph.constant(given), 0 if filler is None else graph.scalar(filler)
        is_plain = axes is None and graph.attribute(pad, "mode", "constant") == "constant"
        if not is_plain or number is None or pads is None or pads.min() < 0:
            raise Unsuited
        return terms.padded(self.term(x), pads.tolist(), number)

    def _normalized(self, norm: ir.Node) -> Term:
        if (affine := of_batchnorm(norm)) is None:
            raise Unsuited
        x = norm.inputs[0]
        shape = -1, *[1] * len(_whole(x).shape[2:])
        a, b = (self._read(self._weights.add(each.reshape(shape), np.float32)) for each in affine)
        return terms.binary("Add", terms.binary("Mul", self.term(x), a), b)


def _whole(value: Value) -> View:
    view = None if value is None else aliases.whole(value)
    if view is None or view.dtype not in TYPES or view.size >= MOST_ELEMENTS:
        raise Unsuited
    return view
