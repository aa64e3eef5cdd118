"""Takes the part of a model that lies between some of its tensors, and computes it on the CPU."""

import tempfile
from collections.abc import Collection, Container, Sequence
from pathlib import Path

import onnx_ir as ir

from routetune.evaluators.analysis.archives import TensorFolder
from routetune.evaluators.errors import RouteFailure, first_line
from routetune.evaluators.model import files, normalize, optional_inputs
from routetune.evaluators.model.dependencies import upstream, with_nested
from routetune.evaluators.model.reference import Reference
from routetune.evaluators.model.specs import ModelInfo
from routetune.evaluators.model.tensors import Array, Tensors


def load(path: Path, info: ModelInfo) -> ir.Model:
    """Read a model, with its nodes sorted and named, its types known and all inputs required."""
    model = files.load(path)
    optional = [spec for spec in info.inputs if spec.name in model.graph.initializers]
    optional_inputs.detach_defaults(model, optional)
    normalize.standardize(model)
    normalize.infer_shapes(model)
    return model


def values_of(model: ir.Model) -> dict[str, ir.Value]:
    """The main graph's inputs, weights and results, by name."""
    return ir.convenience.create_value_mapping(model.graph, include_subgraphs=False)


def between(model: ir.Model, inputs: Container[str], outputs: Collection[str]) -> ir.Model:
    """A copy that computes only the outputs, from those of the inputs that they need.

    The model's own inputs stay, where they are needed. No other tensor keeps a declared shape.
    """
    model = model.clone()
    graph, values = model.graph, values_of(model)
    needed = upstream((values[name] for name in outputs), inputs)
    graph.outputs[:] = [values[name] for name in outputs]
    new_inputs = []
    for value in needed:
        if value.is_graph_input():
            new_inputs.append(value)
        elif value.name in inputs and not value.is_initializer():
            new_inputs.append(ir.Value(name=value.name, type=value.type))
            value.name = f"{value.name}/replaced"  # Its node may stay, for another result.
            value.replace_all_uses_with(new_inputs[-1], replace_graph_outputs=True)
    graph.inputs[:] = sorted(new_inputs, key=lambda value: str(value.name))
    _remove_unused(model)
    for node in graph:
        for value in node.outputs:
            value.shape = None
    return model


def _remove_unused(model: ir.Model) -> None:
    """onnx-ir's own pass keeps whatever the branches of a removed node read."""
    used = {value.producer() for value in upstream(model.graph.outputs, ())}
    unused = [node for node in model.graph if node not in used]
    for node in unused:
        for reader in with_nested(node):
            for slot in range(len(reader.inputs)):
                reader.replace_input_with(slot, None)
    model.graph.remove(unused)
    normalize.remove_unused(model)


def declare(value: ir.Value, array: Array) -> None:
    """Give a value the type and the shape of this array."""
    dtype = ir.DataType.STRING if array.dtype.kind in "OU" else ir.DataType.from_numpy(array.dtype)
    value.type = ir.TensorType(dtype)
    value.shape = ir.Shape(array.shape)


def compute(
    model: ir.Model, known: Tensors | TensorFolder, wanted: Collection[str], plugins: Sequence[str]
) -> Tensors:
    """Compute the wanted tensors from the nearest known ones, with no node fused to another."""
    found = {name: known[name] for name in wanted if name in known}
    missing = [name for name in dict.fromkeys(wanted) if name not in found]
    if not missing:
        return found
    part = between(model, known, missing)
    inputs = {}
    for value in part.graph.inputs:
        array = known[str(value.name)]
        if array.dtype.kind == "f" and value.dtype == ir.DataType.FLOAT:
            array = array.astype("float32", copy=False)  # The model's own may be fp16.
        inputs[str(value.name)] = array
        declare(value, array)
    with tempfile.TemporaryDirectory() as folder:
        files.save(part, Path(folder, "model.onnx"))
        try:
            return found | Reference(Path(folder, "model.onnx"), plugins).run(inputs)
        except Exception as error:  # ONNX Runtime's errors share no base class.
            raise RouteFailure(
                f"ONNX Runtime could not compute it on the CPU: {first_line(error)}"
            ) from error
