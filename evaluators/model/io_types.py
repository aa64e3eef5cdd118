"""Gives a model's inputs and outputs other types, by a Cast at each."""

from collections.abc import Sequence

import onnx_ir as ir

from routetune.evaluators.errors import ModelError, some

_TYPES = {
    "fp32": ir.DataType.FLOAT,
    "fp16": ir.DataType.FLOAT16,
    "bf16": ir.DataType.BFLOAT16,
    "fp8": ir.DataType.FLOAT8E4M3FN,
    "int8": ir.DataType.INT8,
    "uint8": ir.DataType.UINT8,
    "int32": ir.DataType.INT32,
    "int64": ir.DataType.INT64,
    "bool": ir.DataType.BOOL,
}
# A Cast within one of these keeps a tensor's meaning. Any other needs a scale.
_FAMILIES = ({_TYPES["fp32"], _TYPES["fp16"]}, {_TYPES["int32"], _TYPES["int64"]})

Types = Sequence[str | None]
"""One for all the tensors, or one for each. None, or none at all, leaves a tensor as it is."""


def retype(model: ir.Model, inputs: Types, outputs: Types) -> list[str]:
    """Change the model in place, and return each change as `'name' fp16`."""
    graph = model.graph
    required = [value for value in graph.inputs if not value.is_initializer()]
    new_inputs = _changes(required, inputs, "input")
    new_outputs = _changes(list(graph.outputs), outputs, "output")
    changed = [f"'{value.name}' {name}" for value, name in (*new_inputs, *new_outputs)]
    for value, name in new_inputs:
        outer = _take_name(value, _TYPES[name])
        cast = ir.node("Cast", [outer], {"to": int(value.dtype or 0)}, name=f"{outer.name}/cast")
        cast.outputs[0].name = value.name
        value.replace_all_uses_with(cast.outputs[0])
        graph.inputs[graph.inputs.index(value)] = outer
        graph.insert_before(graph[0], cast)
    for value, name in new_outputs:
        outer = _take_name(value, _TYPES[name])
        attributes = {"to": int(_TYPES[name])}
        graph.append(
            ir.node("Cast", [value], attributes, outputs=[outer], name=f"{outer.name}/cast")
        )
        graph.outputs[graph.outputs.index(value)] = outer
    return changed


def _changes(tensors: Sequence[ir.Value], types: Types, kind: str) -> list[tuple[ir.Value, str]]:
    if len(types) == 1:
        types = list(types) * len(tensors)
    if types and len(types) != len(tensors):
        raise ModelError(
            f"{len(types)} {kind} formats are given for {some([repr(v.name) for v in tensors])}. "
            "Give one for each, or one for all."
        )
    changes = []
    for value, name in zip(tensors, types, strict=False):
        if name is None or _TYPES[name] == value.dtype:
            continue
        is_passed_through = value.is_graph_input() and value.is_graph_output()
        if is_passed_through or not any({value.dtype, _TYPES[name]} <= each for each in _FAMILIES):
            raise ModelError(
                f"The {kind} '{value.name}' is {value.dtype} and cannot be made {name}. Only fp32 "
                "and fp16, or int32 and int64, stand in for each other: export it in that type."
            )
        changes.append((value, name))
    return changes


def _take_name(inner: ir.Value, dtype: ir.DataType) -> ir.Value:
    """A value of the new type under the tensor's name. The tensor itself gets another."""
    outer = ir.Value(name=inner.name, shape=inner.shape, type=ir.TensorType(dtype))
    inner.name = f"{inner.name}/in_model_type"
    return outer
