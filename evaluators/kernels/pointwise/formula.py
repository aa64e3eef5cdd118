"""Writes a value as a formula of pointwise.cu, if each of its elements needs only a few others."""

import math
from collections.abc import Collection, Sequence

import numpy as np
import onnx_ir as ir

from routetune.evaluators.kernels import activations, aliases, regions
from routetune.evaluators.kernels.base import MOST_ELEMENTS, PER_THREAD
from routetune.evaluators.kernels.lowering import Unsuited, Weights
from routetune.evaluators.kernels.pointwise.call import TYPES, Pointwise
from routetune.evaluators.kernels.views import FP16, View
from routetune.evaluators.model import graph
from routetune.evaluators.model.graph import Value

_MOST_NODES, _LONGEST_FORMULA = 100, 4000
"""A value that is used twice is written twice."""
_MOST_UNALIGNED, _MOST_SCATTERED = 1 << 23, 1 << 18
"""Values that take microseconds, whoever reads them. TensorRT's transposes are better than ours."""
_SHORTEST_RUN, _LONGEST_STEP = 4, 2


def call_for(value: ir.Value, sources: Collection[str], weights: Weights) -> Pointwise:
    """The call that makes the value from these and from constants. Raises `Unsuited`."""
    writer = _Writer(sources, weights)
    formula, out = writer.term(value), _whole(value)
    _require_quick(out.size, out.size)
    nodes = tuple(sorted(writer.nodes))
    return Pointwise(formula=formula, sources=tuple(writer.read), out=out, nodes=nodes)


class _Writer:
    """The terms of one formula."""

    def __init__(self, sources: Collection[str], weights: Weights) -> None:
        self.read: list[View] = []
        self.nodes: set[str] = set()
        self._sources, self._weights = sources, weights

    def term(self, value: Value, shape: Sequence[int] = ()) -> str:
        """The value, broadcast to a shape if one is given."""
        number = graph.scalar(value)
        if value is not None and number is not None and value.name not in self._sources:
            return _number(number)
        term, view = self._viewed(value)
        term = _strided(term, view.broadcast(shape) if shape else view)
        if len(term) > _LONGEST_FORMULA:
            raise Unsuited
        return term

    def _viewed(self, value: Value) -> tuple[str, View]:
        """The value as a view of a term. A chain of moves is one view, where it can be."""
        whole = _whole(value)
        assert value is not None
        if value.name in self._sources:
            return self._read(whole), whole
        if (array := graph.constant(value)) is not None:
            return self._read(self._weights.add(array, array.dtype)), whole
        if (node := value.producer()) is None or node.domain or len(self.nodes) >= _MOST_NODES:
            raise Unsuited
        self.nodes.add(str(node.name))
        if node.op_type == "Cast":
            return self._viewed(node.inputs[0])
        if node.op_type not in aliases.OPERATORS:
            return self._computed(node, whole), whole
        term, view = self._viewed(node.inputs[0])
        if moved := aliases.aliased(view, value):
            return term, moved
        if moved := aliases.aliased(_whole(node.inputs[0]), value):
            return _strided(term, view), moved
        raise Unsuited

    def _read(self, view: View) -> str:
        if view not in self.read:
            self.read.append(view)
        return f"Read<{self.read.index(view)}, {TYPES[view.dtype]}>"

    def _computed(self, node: ir.Node, out: View) -> str:
        if activation := self._activation(node, out):
            return activation
        if node.op_type in ("Add", "Sub", "Mul", "Div"):
            a, b = (self.term(each, out.shape) for each in node.inputs)
            return f"Binary<{node.op_type}, {a}, {b}>"
        if node.op_type == "Neg":
            return f"Binary<Mul, {self.term(node.inputs[0])}, {_number(-1)}>"
        if node.op_type == "Concat":
            axis = graph.attribute(node, "axis")
            return _joined([(self.term(v), _whole(v).shape) for v in node.inputs], axis, out.size)
        if node.op_type == "Pad":
            return self._padded(node, out)
        raise Unsuited

    def _activation(self, node: ir.Node, out: View) -> str | None:
        """Ours are only as exact as fp16."""
        result = node.outputs[0]
        found = activations.ending_in(node) or activations.gate_making(result)
        if not found or out.dtype != FP16:
            return None
        kind, source = found
        nodes = regions.between([source], result)
        if any(each.outputs[0].name in self._sources for each in nodes):
            return None  # An earlier step began it, and may not give its input.
        self.nodes.update(str(each.name) for each in nodes)
        return f"Activated<{kind}, {self.term(source, out.shape)}>"

    def _padded(self, pad: ir.Node, out: View) -> str:
        x, given, filler, axes = (graph.operand(pad, slot) for slot in range(4))
        pads, number = graph.constant(given), 0 if filler is None else graph.scalar(filler)
        is_plain = axes is None and graph.attribute(pad, "mode", "constant") == "constant"
        if not is_plain or number is None or pads is None or pads.min() < 0:
            raise Unsuited
        term, shape = self.term(x), list(_whole(x).shape)
        for axis, (before, after) in enumerate(pads.reshape(2, -1).T.tolist()):
            parts = (_number(number), before), (term, shape[axis]), (_number(number), after)
            shaped = [(each, (size, *shape[axis + 1 :])) for each, size in parts if size]
            term, shape[axis] = _joined(shaped, 0, out.size), out.shape[axis]
        return term


def _whole(value: Value) -> View:
    view = None if value is None else aliases.whole(value)
    if view is None or view.dtype not in TYPES or view.size >= MOST_ELEMENTS:
        raise Unsuited
    return view


def _number(number: float) -> str:
    return f"Number<{np.float32(number).view(np.uint32)}u>"


def _strided(term: str, view: View) -> str:
    if view.is_dense and not view.offset:
        return term
    *outer, (size, stride) = runs = view.runs or [(1, 0)]
    is_scattered = stride > _LONGEST_STEP or (stride and size < _SHORTEST_RUN)
    if is_scattered and view.size > _MOST_SCATTERED:
        raise Unsuited
    starts = (view.offset, *(step for _, step in outer)) if stride else ()
    _require_quick(view.size, size if stride <= 1 else 1, *starts)
    listed = ", ".join(f"Run<{size}, {stride}>" for size, stride in reversed(runs))
    return f"Strided<{term}, {view.offset}, {listed}>"


def _joined(parts: Sequence[tuple[str, Sequence[int]]], axis: int, size: int) -> str:
    """Of terms with their shapes."""
    (term, span), *others = ((each, math.prod(shape[axis:])) for each, shape in parts)
    for other, other_span in others:
        _require_quick(size, span, other_span)
        term, span = f"Joined<{term}, {span}, {other}, {other_span}>", span + other_span
    return term


def _require_quick(size: int, *steps: int) -> None:
    """Many values must be read a word at a time."""
    if size > _MOST_UNALIGNED and math.gcd(*steps) % PER_THREAD:
        raise Unsuited
