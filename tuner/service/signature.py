"""Reads an uploaded model's inputs in a worker, before anything is known of their sizes."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from routetune.configs.settings import Settings
from routetune.evaluators.model import dimensions, layout
from routetune.evaluators.model.shape_checks import value_count
from routetune.evaluators.model.specs import ModelInfo, TensorSpec, show_shape
from routetune.evaluators.model.steps import IDS
from routetune.workers.executor import job

if TYPE_CHECKING:
    import onnx_ir as ir


@dataclass(frozen=True)
class SizeField:
    """A size that the model leaves open: a dimension, a value that sets a shape, or a shape."""

    kind: Literal["dim", "value", "shape"]
    name: str
    """Of the dimension, as `dim` takes it, or else of the input."""
    label: str
    is_needed: bool
    """Whether it or samples must be given."""
    at: int = 0
    """Which of the input's values it is."""


@job("reading the model", reads_models=True)
def read_signature(path: Path) -> dict[str, Any]:
    """Return what a form must know of a model. One in parts is described by its encoder."""
    from routetune.evaluators.model import files
    from routetune.evaluators.tasks.generate import recognition
    from routetune.evaluators.tasks.inspection import declared_tensors

    first, *other_parts = layout.onnx_files(path)
    model = files.load(first)
    inputs, outputs = declared_tensors(model)
    is_decoder = recognition.recognise(inputs, outputs, Settings()) is not None
    document = _document(inputs, outputs, is_decoder=is_decoder, has_parts=bool(other_parts))
    return document | {"custom_operators": _custom_operators(model, first)}


def of_stored(model: ModelInfo) -> dict[str, Any]:
    """The same of a model that a sweep has read."""
    shown = model.parts.get(layout.ENCODER, model)
    kind = {"is_decoder": model.decoder is not None, "has_parts": bool(model.parts)}
    return _document(shown.inputs, shown.outputs, **kind) | {"custom_operators": []}


def _document(
    inputs: Sequence[TensorSpec],
    outputs: Sequence[TensorSpec],
    *,
    is_decoder: bool,
    has_parts: bool,
) -> dict[str, Any]:
    sizes = [] if has_parts else _batch_field(inputs) if is_decoder else _size_fields(inputs)
    return {
        "inputs": [_input(spec) for spec in inputs],
        "outputs": [_tensor(spec) for spec in outputs],
        "dimensions": [field.name for field in sizes if field.kind == "dim"],
        "sizes": [
            asdict(field) | {"id": f"{field.kind} {field.at} {field.name}"} for field in sizes
        ],
        "is_decoder": is_decoder,
        "has_parts": has_parts,
    }


def _input(spec: TensorSpec) -> dict[str, Any]:
    extras = {"optional": spec.default is not None, "decides_shape": spec.decides_shape}
    return _tensor(spec) | extras


def _tensor(spec: TensorSpec) -> dict[str, Any]:
    dims = None if spec.dims is None else list(spec.dims)
    return {"name": spec.name, "dtype": spec.dtype, "dims": dims, "shape": show_shape(spec.dims)}


def _batch_field(inputs: Sequence[TensorSpec]) -> list[SizeField]:
    """A decoder's tokens and cache have options of their own."""
    batch = dimensions.axis_name(next(spec for spec in inputs if spec.name == IDS), 0)
    return [SizeField("dim", batch, batch, is_needed=False)] if isinstance(batch, str) else []


def _size_fields(inputs: Sequence[TensorSpec]) -> list[SizeField]:
    found = _dimension_fields([spec for spec in inputs if not spec.decides_shape])
    for spec in inputs:
        is_needed = spec.default is None
        if spec.decides_shape:
            count = value_count(spec)
            for at in range(count):
                label = f"{spec.name}, value {at}" if count > 1 else f"{spec.name}, value"
                found.append(SizeField("value", spec.name, label, is_needed, at))
        elif spec.dims is None:
            found.append(SizeField("shape", spec.name, f"{spec.name}, whole shape", is_needed))
    return found


def _dimension_fields(inputs: Sequence[TensorSpec]) -> list[SizeField]:
    """Only a batch, or an axis of an optional input, has a size if none is given."""
    written = dimensions.names(inputs)
    labels, needed = {}, set()
    for spec in inputs:
        for axis, dim in enumerate(dimensions.all_named(spec).dims or ()):
            if dim != (spec.dims or ())[axis]:
                labels[dim] = f"{spec.name}, axis {axis}"
            if isinstance(dim, str) and axis and spec.default is None:
                needed.update(dimensions.names_in(dim, written))
    names = dimensions.free_names(inputs)
    return [SizeField("dim", name, labels.get(name, name), name in needed) for name in names]


def _custom_operators(model: "ir.Model", path: Path) -> list[str]:
    """Those that ONNX Runtime cannot run without a plugin."""
    import onnx

    from routetune.evaluators.model.reference import Reference

    unknown = dict.fromkeys(
        f"{node.domain}.{node.op_type}".lstrip(".")
        for node in model.graph.all_nodes()
        if not onnx.defs.has(node.op_type, node.domain) and node.domain != "com.microsoft"
    )
    try:
        if unknown:
            Reference(path)
    except Exception:  # ONNX Runtime's errors have no base of their own.
        return list(unknown)
    return []
