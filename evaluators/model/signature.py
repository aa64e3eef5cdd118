"""Describes a model's inputs and outputs, and refuses those that cannot be tuned."""

from collections.abc import Sequence
from dataclasses import replace

import onnx_ir as ir

from routetune.evaluators.errors import ModelError
from routetune.evaluators.model import defaults, dimensions, optional_inputs
from routetune.evaluators.model.specs import Profile, TensorSpec, show_shape


def inputs(model: ir.Model) -> tuple[TensorSpec, ...]:
    """Return the required inputs, and then the optional ones."""
    graph = model.graph
    specs = [
        _spec(value, "input") for value in graph.inputs if value.name not in graph.initializers
    ]
    _refuse_fixed_zeros(specs)
    for value in optional_inputs.find(model):
        assert value.const_value is not None
        default = defaults.encode(value.const_value.numpy())
        specs.append(replace(_spec(value, "input"), default=default))
    return tuple(specs)


def outputs(model: ir.Model) -> tuple[TensorSpec, ...]:
    """Return the outputs, each once however often it is listed."""
    return tuple(_spec(value, "output") for value in dict.fromkeys(model.graph.outputs))


def refuse_empty_timing(specs: Sequence[TensorSpec], profiles: Sequence[Profile]) -> None:
    """Refuse shapes at which every engine would be timed on no data at all."""
    for profile in profiles:
        timed = {spec.name: profile.opt[spec.name] for spec in specs if spec.default is None}
        arrays = {name: shape for name, shape in timed.items() if shape}
        if arrays and all(0 in shape for shape in arrays.values()):
            name, shape = next(iter(arrays.items()))
            raise ModelError(
                f"'{name}' would be timed at {show_shape(shape)}, which is empty. Give it a size "
                "of 1 or more with --dim or --shapes, or put a sample that has data first."
            )


def _refuse_fixed_zeros(specs: Sequence[TensorSpec]) -> None:
    """Some exporters write 0 for an open dimension, and runtimes then take only empty tensors.

    Beside an input that has data, an empty one can be meant: a cache with no past, or no ROI.
    """
    arrays = [spec for spec in specs if spec.dims != ()]
    empty = [spec for spec in arrays if 0 in (spec.dims or ())]
    for spec in empty:
        assert spec.dims is not None
        has_no_batch = len(spec.dims) > 1 and spec.dims[0] == 0
        if has_no_batch or len(empty) == len(arrays):
            raise ModelError(
                f"Dimension {spec.dims.index(0)} of the input '{spec.name}' "
                f"({show_shape(spec.dims)}) is fixed at 0, so it takes only empty tensors. Export "
                "the model with a real size there, or with a name such as 'batch' to leave it open."
            )


def _spec(value: ir.Value, role: str) -> TensorSpec:
    dtype = value.dtype if isinstance(value.type, ir.TensorType) else None
    if dtype is None or not optional_inputs.is_plain(dtype):
        raise ModelError(
            f"The {role} '{value.name}' has the type {value.type}. routetune takes tensors of "
            "float16, float32, float64, whole-byte integers and bool. Export the model with those."
        )
    dims = None if value.shape is None else tuple(map(_dimension, value.shape))
    return TensorSpec(str(value.name), dtype.numpy().name, dims)


def _dimension(dim: int | ir.SymbolicDim) -> int | str | None:
    if isinstance(dim, int):
        return dim if dim >= 0 else None
    return None if dimensions.is_placeholder(dim.value) else dim.value
