"""Finds the branches of a graph that no sample runs, and so that the gate never sees."""

import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import onnx_ir as ir

from routetune.evaluators.data.samples.workload import Workload
from routetune.evaluators.errors import first_line, some
from routetune.evaluators.model import files, graph, normalize
from routetune.evaluators.model.reference import Reference

_SIDES = ("then", "else")
_AXES_AS_INPUT_OPSET = 13


def warnings(source: Path, workload: Workload) -> list[str]:
    """Run the gated samples through a copy of the model that counts the branches that it takes."""
    model = files.load(source)
    normalize.inline_functions(model)
    counter = _Counter(model)
    if not counter.branches:
        return []
    counts = counter.add_to(model.graph)
    model.graph.outputs.append(counts)
    reached = np.zeros(len(counter.branches), bool)
    with tempfile.TemporaryDirectory() as folder:
        files.save(model, Path(folder, "model.onnx"))
        try:
            reference = Reference(Path(folder, "model.onnx"), workload.info.plugins)
            for index, _ in workload.gated():
                reached |= reference.run(workload.inputs(index))[str(counts.name)] > 0
                if reached.all():
                    return []
        except Exception as error:  # ONNX Runtime's errors share no base class.
            return [f"It is not known which branches the samples run: {first_line(error)}"]
    missed = [
        f"the {side} branch of If '{node.name or node.outputs[0].name}'"
        for (node, side), was_reached in zip(counter.branches, reached, strict=True)
        if not was_reached
    ]
    return [
        f"No sample ran {some(missed)}, so nothing was verified there. Give a sample that does "
        "with --inputs."
    ]


class _Counter:
    """Gives graphs one more value: how often each branch ran within them."""

    def __init__(self, model: ir.Model) -> None:
        self.branches = [(node, side) for node in _ifs_in(model.graph) for side in _SIDES]
        self._opset = model.opset_imports.get("", 0)
        self._values = 0

    def add_to(self, body: ir.Graph, branch: tuple[ir.Node, str] | None = None) -> ir.Value:
        """Add the counts to a graph, which may itself be one of the branches."""
        nodes = list(body)
        total = self._constant(body, np.array([each == branch for each in self.branches], "f"))
        for node in nodes:
            if graph.is_op(node, "If"):
                for side in _SIDES:
                    inner = graph.attribute(node, f"{side}_branch")
                    inner.outputs.append(self.add_to(inner, (node, side)))
                total = self._op(body, "Add", total, self._new_output(node))
            elif graph.is_op(node, "Loop") and _ifs_in(inner := graph.attribute(node, "body")):
                node.resize_outputs(len(inner.outputs) - 1)
                inner.outputs.append(self.add_to(inner))
                total = self._op(body, "Add", total, self._sum(body, self._new_output(node)))
        total.type = ir.TensorType(ir.DataType.FLOAT)
        total.shape = ir.Shape([len(self.branches)])
        return total

    def _sum(self, body: ir.Graph, by_iteration: ir.Value) -> ir.Value:
        if self._opset < _AXES_AS_INPUT_OPSET:
            return self._op(body, "ReduceSum", by_iteration, axes=[0], keepdims=0)
        axes = self._constant(body, np.array([0], np.int64))
        return self._op(body, "ReduceSum", by_iteration, axes, keepdims=0)

    def _constant(self, body: ir.Graph, array: object) -> ir.Value:
        return self._op(body, "Constant", value=ir.tensor(np.asarray(array)))

    def _op(self, body: ir.Graph, op_type: str, *inputs: ir.Value, **attributes: Any) -> ir.Value:
        node = ir.node(op_type, inputs, attributes, name=self._name())
        node.outputs[0].name = self._name()
        body.append(node)
        return node.outputs[0]

    def _new_output(self, node: ir.Node) -> ir.Value:
        node.resize_outputs(len(node.outputs) + 1)
        node.outputs[-1].name = self._name()
        return node.outputs[-1]

    def _name(self) -> str:
        self._values += 1
        return f"routetune/branches_{self._values}"


def _ifs_in(body: ir.Graph) -> list[ir.Node]:
    """The If nodes of a graph, with those nested in its own If and Loop nodes."""
    found = []
    for node in body:
        if graph.is_op(node, "If"):
            found.append(node)
            for side in _SIDES:
                found += _ifs_in(graph.attribute(node, f"{side}_branch"))
        elif graph.is_op(node, "Loop"):
            found += _ifs_in(graph.attribute(node, "body"))
    return found
