"""Reads an uploaded model's inputs in a worker, before anything is known of their sizes."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from routetune.configs.settings import Settings
from routetune.evaluators.model import dimensions
from routetune.evaluators.model.specs import TensorSpec, show_shape
from routetune.evaluators.model.steps import IDS
from routetune.workers.executor import job

if TYPE_CHECKING:
    import onnx_ir as ir


@job("reading the model", reads_models=True)
def read_signature(path: Path) -> dict[str, Any]:
    """Return what a form must know of a model."""
    from routetune.evaluators.model import files
    from routetune.evaluators.tasks.generate import recognition
    from routetune.evaluators.tasks.inspection import declared_tensors

    model = files.load(path)
    inputs, outputs = declared_tensors(model)
    is_decoder = recognition.recognise(inputs, outputs, Settings()) is not None
    return {
        "inputs": [_input(spec) for spec in inputs],
        "outputs": [_tensor(spec) for spec in outputs],
        "dimensions": _batch_dimension(inputs) if is_decoder else _dimensions(inputs),
        "is_decoder": is_decoder,
        "custom_operators": _custom_operators(model, path),
    }


def _input(spec: TensorSpec) -> dict[str, Any]:
    extras = {"optional": spec.default is not None, "decides_shape": spec.decides_shape}
    return _tensor(spec) | extras


def _tensor(spec: TensorSpec) -> dict[str, Any]:
    dims = None if spec.dims is None else list(spec.dims)
    return {"name": spec.name, "dtype": spec.dtype, "dims": dims, "shape": show_shape(spec.dims)}


def _batch_dimension(inputs: Sequence[TensorSpec]) -> list[str]:
    """A decoder's tokens and cache have options of their own."""
    batch, _ = next(spec for spec in inputs if spec.name == IDS).dims or ()
    return [batch] if isinstance(batch, str) else []


def _dimensions(inputs: Sequence[TensorSpec]) -> list[str]:
    """The names that `dim` can set."""
    written = [d for spec in inputs for d in spec.dims or () if isinstance(d, str)]
    within = {name: 64 for name in dimensions.names(inputs) if name.isidentifier()}
    names: list[str] = []
    for dim in written:
        if dimensions.size(dim, within) is not None:  # A name, or a sum such as `past + seq`.
            names += [n for n in dimensions.names([TensorSpec("", "", (dim,))]) if n in within]
        elif not set(dim) & set("=,"):
            names.append(dim)
    return list(dict.fromkeys(names))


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
