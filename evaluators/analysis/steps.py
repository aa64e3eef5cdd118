"""Divides a trial's model into the steps that can be checked one by one.

A step is a node whose result depends on the sample's values, and has a right value: the baseline
has a tensor of that name. Every other node goes wherever a step needs it. Such are constants, and
the casts and quantizers that a precision adds.
"""

from collections.abc import Iterable
from dataclasses import dataclass

import onnx_ir as ir

from routetune.evaluators.analysis import subgraphs
from routetune.evaluators.analysis.findings import Node, Selection
from routetune.evaluators.model import dependencies
from routetune.evaluators.model.specs import ModelInfo

CONVERSIONS = ("Cast", "Identity", "QuantizeLinear", "DequantizeLinear")


@dataclass(frozen=True)
class Step:
    """One node that has a right value, with the tensors by which it joins the others."""

    node: Node
    reads: frozenset[str]
    """The results of other steps, and the model's inputs."""
    shapes: frozenset[str]
    """The tensors that it reads which follow from shapes alone."""
    results: tuple[str, ...]


class Steps:
    """A model's steps, in the order in which they run."""

    def __init__(self, model: ir.Model, baseline: ir.Model, info: ModelInfo) -> None:
        graph = model.graph
        has_right_value = subgraphs.values_of(baseline).keys()
        self.from_data, from_shapes = dependents(graph, info)
        self.inputs = _tensor_names(value for value in graph.inputs if value in self.from_data)
        self.outputs = [str(value.name) for value in graph.outputs]
        used = dependencies.upstream(graph.outputs, ())
        tensors = _tensor_names(value for value in used if value in self.from_data)
        tensors &= has_right_value
        shapes = _tensor_names(from_shapes) & has_right_value
        ends = tensors | shapes
        self.all: list[Step] = []
        for node in graph:
            results = tuple(str(value.name) for value in node.outputs if value.name in tensors)
            if results:
                sources = dependencies.upstream(dependencies.operands(node), ends)
                names = _tensor_names(sources)
                added = [v for v in sources if v in self.from_data and v.name not in ends]
                reads, frozen = frozenset(names & tensors), frozenset(names & shapes)
                self.all.append(Step(_label(node, added), reads, frozen, results))
        self.maker = {name: n for n, step in enumerate(self.all) for name in step.results}

    def made_by(self, selection: Selection) -> list[str]:
        """The results of these steps."""
        return [name for number in selection for name in self.all[number].results]

    def inputs_of(self, selection: Selection) -> set[str]:
        """What these steps read and do not make."""
        reads = {name for number in selection for name in self.all[number].reads}
        return reads.difference(self.made_by(selection))

    def shapes_of(self, selection: Selection) -> set[str]:
        """The tensors that these steps read which follow from shapes alone."""
        return {name for number in selection for name in self.all[number].shapes}

    def outputs_of(self, selection: Selection) -> list[str]:
        """The results that the rest of the model needs, and those that end these steps.

        No other is among them, since an output is a tensor that the engine cannot fuse away.
        """
        chosen = set(selection)
        inside: set[str] = set()
        outside = set(self.outputs)
        for number, step in enumerate(self.all):
            (inside if number in chosen else outside).update(step.reads)
        return [name for name in self.made_by(selection) if name in outside or name not in inside]

    def upstream(self, last: int) -> Selection:
        """This step, and all that it depends on."""
        found = {last}
        for number in range(last, -1, -1):
            if number in found:
                reads = self.all[number].reads
                found.update(self.maker[name] for name in reads if name in self.maker)
        return tuple(sorted(found))


def dependents(graph: ir.Graph, info: ModelInfo) -> tuple[set[ir.Value], set[ir.Value]]:
    """The values that depend on the sample's data, and those that depend only on its shapes."""
    deciding = {spec.name for spec in info.inputs if spec.decides_shape}
    from_shapes = {value for value in graph.inputs if value.name in deciding}
    from_data = set(graph.inputs) - from_shapes
    for node in graph:
        reads = set(dependencies.operands(node))
        if node.op_type in ("Shape", "Size"):
            from_shapes.update(node.outputs)
        elif reads & from_data:
            from_data.update(node.outputs)
        elif reads & from_shapes:
            from_shapes.update(node.outputs)
    return from_data, from_shapes


def _tensor_names(values: Iterable[ir.Value]) -> set[str]:
    """A sequence cannot be an engine's input or output, so no cut goes through one."""
    containers = (ir.SequenceType, ir.OptionalType)
    return {value.name for value in values if value.name and not isinstance(value.type, containers)}


def _label(node: ir.Node, added: Iterable[ir.Value]) -> Node:
    """If the route put a node of its own before this one, the step is known by that node.

    It is what a rewrite wrote, or what computes an output that only a cast then gives its name.
    """
    sources = (value.producer() for value in added)
    node = next(
        (each for each in sources if each is not None and each.op_type not in CONVERSIONS), node
    )
    return Node(str(node.name), node.op_type)
