"""Puts a model's calls in order, and cuts the rest of its graph into as few pieces as can be.

A piece is made only once no call can run, and holds only what calls need. So a node that merely
moves a call's result stays with its reader, and costs no copy at a cut.
"""

from collections.abc import Collection, Iterable
from dataclasses import dataclass, field

import onnx_ir as ir

from routetune.evaluators.errors import RouteFailure
from routetune.evaluators.kernels.calls import AnyCall
from routetune.evaluators.kernels.lowering import Lowering
from routetune.evaluators.model.dependencies import operands, upstream


@dataclass
class Piece:
    """The part of the graph from some values to others, by their names."""

    reads: list[str]
    writes: list[str] = field(default_factory=list)


def partition(graph: ir.Graph, lowering: Lowering) -> list[Piece | AnyCall]:
    """The steps, in the order in which they run. The graph must be sorted."""
    cutter = _Cutter(graph, lowering)
    waiting = list(lowering.calls)
    while waiting:
        call = next((each for each in waiting if not cutter.missing(each.reads)), None)
        if call is None:
            wanted = cutter.missing(name for each in waiting for name in each.reads)
            cutter.cut(list(filter(cutter.can_compute, wanted)))
        else:
            waiting.remove(call)
            cutter.add(call)
    outputs = [str(value.name) for value in graph.outputs]
    if missing := cutter.missing(outputs):
        cutter.cut(missing)
    cutter.export(outputs)
    return cutter.steps


class _Cutter:
    """The steps so far, and the values that they have computed."""

    def __init__(self, graph: ir.Graph, lowering: Lowering) -> None:
        self.steps: list[Piece | AnyCall] = []
        self._values = ir.convenience.create_value_mapping(graph, include_subgraphs=False)
        self._weights = lowering.weights
        self._ready = {str(value.name) for value in graph.inputs}
        self._to_come = {name for call in lowering.calls for name in call.writes}
        self._makers: dict[str, Piece] = {}
        self._variable = set(graph.inputs)
        for node in graph:
            if not self._variable.isdisjoint(operands(node)):
                self._variable.update(node.outputs)

    def missing(self, names: Iterable[str]) -> list[str]:
        return [name for name in names if name not in self._ready and name not in self._weights]

    def can_compute(self, name: str) -> bool:
        """Whether it depends on no call that has yet to run."""
        if name in self._to_come:
            return False
        return self._to_come.isdisjoint(value.name for value in self._needed([name]))

    def add(self, call: AnyCall) -> None:
        self.export(call.reads)
        self._ready.update(call.writes)
        self._to_come.difference_update(call.writes)
        self.steps.append(call)

    def cut(self, names: Collection[str]) -> None:
        """Add the piece that computes these. Each piece computes the constants that it needs."""
        if not names or any(self._values[name].producer() is None for name in names):
            raise RouteFailure("kernels cannot run a model that has a constant for an output")
        needed = self._needed(names)
        piece = Piece(sorted(str(value.name) for value in needed if value.name in self._ready))
        self.export(piece.reads)
        nodes = {value.producer() for value in needed if value.name not in self._ready}
        results = (value for node in nodes if node for value in node.outputs)
        kept = {str(value.name) for value in results if value in self._variable}
        made = kept.union(names) - self._ready - self._to_come
        self._makers |= dict.fromkeys(made, piece)
        self._ready |= made
        self.steps.append(piece)

    def export(self, names: Iterable[str]) -> None:
        """Have the pieces that compute any of these write them out."""
        for name in names:
            if (piece := self._makers.get(name)) and name not in piece.writes:
                piece.writes.append(name)

    def _needed(self, names: Collection[str]) -> list[ir.Value]:
        return upstream((self._values[name] for name in names), self._ready | self._to_come)
