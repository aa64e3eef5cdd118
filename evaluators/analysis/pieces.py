"""Cuts steps out of a trial's model, as a model of their own that starts from right values."""

from collections.abc import Collection, Sequence
from dataclasses import replace
from functools import lru_cache
from pathlib import Path

import onnx_ir as ir

from routetune.evaluators.analysis import archives, emulation, subgraphs
from routetune.evaluators.analysis.deviation import deviations
from routetune.evaluators.analysis.findings import Node, Piece, Selection, Subject
from routetune.evaluators.analysis.steps import CONVERSIONS, Steps
from routetune.evaluators.model import files
from routetune.evaluators.model import graph as patterns
from routetune.evaluators.model.specs import Profile
from routetune.evaluators.model.tensors import Array, Tensors
from routetune.evaluators.passes.precision.floats import clamp


@lru_cache(maxsize=1)
def cutter_for(subject: Subject) -> "Cutter":
    """A worker cuts many pieces of one subject, and reads its models once."""
    return Cutter(subject)


class Cutter:
    """Makes pieces of one subject's model."""

    def __init__(self, subject: Subject) -> None:
        self._subject = subject
        self._info = subject.workload.info
        self._model = subgraphs.load(subject.model, self._info)
        self._baseline = emulation.exact(subgraphs.load(subject.baseline, self._info))
        self._values = subgraphs.values_of(self._model)
        self._right = archives.TensorFolder(subject.folder)
        self.steps = Steps(self._model, self._baseline, self._info)

    def record(self, selections: Sequence[Selection], *, mark_all: bool) -> None:
        """Compute and keep the right values that `cut` will need for these, in one pass."""
        self._right.add(self._subject.workload.inputs(self._subject.sample))
        wanted: set[str] = set()
        for selection in selections:
            wanted |= self.steps.inputs_of(selection) | self.steps.shapes_of(selection)
            wanted.update(self._outputs(selection, mark_all))
        missing = sorted(name for name in wanted if name not in self._right)
        self._right.add(subgraphs.compute(self._baseline, self._right, missing, self._info.plugins))

    def cut(self, selection: Selection, folder: Path, *, mark_all: bool) -> Piece:
        """Write a piece. With `mark_all`, every step's result is an output, so none is fused."""
        given = self.steps.inputs_of(selection)
        # A fault may need a kernel for a range of shapes, and only the model's inputs have one.
        is_ranged = given <= self.steps.inputs and self._has_ranges()
        frozen = set() if is_ranged else self.steps.shapes_of(selection)
        outputs = self._outputs(selection, mark_all)
        model = subgraphs.between(self._model, given | frozen, list(map(self._as_read, outputs)))
        nodes = self._nodes(model)
        inputs = self._feed(model, frozen, is_ranged)
        right = {name: self._right[name] for name in outputs}
        for number, name in enumerate(outputs):
            _expose(model, number, name, right[name], is_ranged)

        folder.mkdir()
        paths = folder / "model.onnx", folder / "inputs.npz", folder / "reference.npz"
        files.save(model, paths[0])
        archives.write(paths[1], inputs)
        archives.write(paths[2], right)
        rounded = emulation.rounded(model, tf32=self._subject.tf32)
        rounding = deviations(subgraphs.compute(rounded, inputs, right, self._info.plugins), right)
        profiles = (self._profile(inputs),) if is_ranged else ()
        return Piece(*paths, profiles, nodes, rounding)

    def _outputs(self, selection: Selection, mark_all: bool) -> list[str]:
        return self.steps.made_by(selection) if mark_all else self.steps.outputs_of(selection)

    def _as_read(self, name: str) -> str:
        """A result that is read only in 8 bits is given so too: its quantizer is in its kernel."""
        quantizer = patterns.sole_user(self._values[name], "QuantizeLinear")
        restorer = quantizer and patterns.sole_user(quantizer.outputs[0], "DequantizeLinear")
        if restorer and restorer.outputs[0].name not in self.steps.maker:
            return str(restorer.outputs[0].name)
        return name

    def _has_ranges(self) -> bool:
        return not all(spec.is_static and not spec.decides_shape for spec in self._info.inputs)

    def _profile(self, names: Collection[str]) -> Profile:
        whole = self._info.profiles[self._subject.profile]
        return replace(
            whole,
            min={name: whole.min[name] for name in names},
            opt={name: whole.opt[name] for name in names},
            max={name: whole.max[name] for name in names},
            values={name: whole.values[name] for name in names if name in whole.values},
        )

    def _nodes(self, piece: ir.Model) -> list[Node]:
        from_data = {value.name for value in self.steps.from_data}
        nodes = [node for node in piece.graph if any(v.name in from_data for v in node.outputs)]
        computing = [node for node in nodes if node.op_type not in CONVERSIONS]
        return [Node(str(node.name), node.op_type) for node in computing or nodes]

    def _feed(self, piece: ir.Model, frozen: Collection[str], is_ranged: bool) -> Tensors:
        """Declare the piece's inputs, make constants of the frozen ones, and return the rest."""
        graph, inputs = piece.graph, {}
        for value in list(graph.inputs):
            name, dtype = str(value.name), value.dtype
            array = self._right[name]
            is_narrow = dtype in emulation.HALVES and array.dtype == "float32"
            if dtype is not None and is_narrow:
                array = clamp(array, dtype)  # If it overflowed, it did so before this piece.
            if name in frozen:
                graph.inputs.remove(value)
                subgraphs.declare(value, array)
                value.const_value = ir.Tensor(array, name=name)
                graph.register_initializer(value)
                continue
            inputs[name] = array.astype("float32") if is_narrow else array
            if dtype is not None and is_narrow:
                _narrow_input(graph, value, dtype)
            if not is_ranged:
                subgraphs.declare(value, inputs[name])
        return inputs


def _narrow_input(graph: ir.Graph, value: ir.Value, dtype: ir.DataType) -> None:
    """A piece takes and gives fp32, as the whole model does. Files of samples have no bf16."""
    narrow = ir.val(f"{value.name}/narrow", dtype)
    value.replace_all_uses_with(narrow)
    cast = ir.node("Cast", [value], {"to": int(dtype)}, outputs=[narrow], name=narrow.name)
    graph.insert_before(graph[0], cast)


def _expose(piece: ir.Model, number: int, name: str, right: Array, is_ranged: bool) -> None:
    """Give an output the name and the type of its right value."""
    graph = piece.graph
    result = graph.outputs[number]
    if result.dtype in emulation.HALVES:
        cast = ir.node("Cast", [result], {"to": int(emulation.FLOAT)}, name=f"{name}/wide")
        graph.append(cast)
        result = graph.outputs[number] = cast.outputs[0]
    if result.name != name:
        subgraphs.values_of(piece)[name].name = f"{name}/inner"
        result.name = name
    subgraphs.declare(result, right)
    if is_ranged:
        result.shape = ir.Shape([None] * right.ndim)
