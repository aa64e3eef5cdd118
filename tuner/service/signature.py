"""Reads an uploaded model's inputs in a worker, before anything is known of their sizes."""

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from routetune.configs.settings import Settings
from routetune.evaluators.errors import ModelError, some
from routetune.evaluators.model import dimensions
from routetune.evaluators.model.specs import TensorSpec, show_shape

if TYPE_CHECKING:
    import onnx_ir as ir


@dataclass(frozen=True)
class Signature:
    """What a form must know of a model."""

    inputs: tuple[TensorSpec, ...]
    outputs: tuple[TensorSpec, ...]
    is_decoder: bool
    custom_operators: tuple[str, ...]
    """Those that ONNX Runtime cannot run without a plugin."""

    def to_json(self) -> dict[str, Any]:
        return {
            "inputs": [self._input(spec) for spec in self.inputs],
            "outputs": [_tensor(spec) for spec in self.outputs],
            "dimensions": self._dimensions(),
            "is_decoder": self.is_decoder,
            "custom_operators": list(self.custom_operators),
        }

    def require_runnable(self, *, may_use_tensorrt: bool, has_reference: bool) -> None:
        """Refuse a model that needs a plugin. TensorRT has some operators of its own built in."""
        if not self.custom_operators or (may_use_tensorrt and has_reference):
            return
        message = (
            f"The model uses {some(self.custom_operators)}, which needs a plugin, and the service "
            "takes none. Run `tune sweep --plugin LIBRARY` on the machine itself."
        )
        if may_use_tensorrt:
            message += " If TensorRT has it built in, give --inputs and --reference."
        raise ModelError(message)

    def _input(self, spec: TensorSpec) -> dict[str, Any]:
        extras = {"optional": spec.default is not None, "decides_shape": spec.decides_shape}
        return _tensor(spec) | extras

    def _dimensions(self) -> list[str]:
        """The names that `dim` can set. A decoder's tokens and cache have options of their own."""
        if self.is_decoder:
            token_ids = next(spec for spec in self.inputs if spec.name == "input_ids")
            batch, _ = token_ids.dims or ()
            return [batch] if isinstance(batch, str) else []
        written = [d for spec in self.inputs for d in spec.dims or () if isinstance(d, str)]
        within = {name: 64 for name in dimensions.names(self.inputs) if name.isidentifier()}
        names: list[str] = []
        for dim in written:
            if dimensions.size(dim, within) is not None:  # A name, or a sum such as `past + seq`.
                names += [n for n in dimensions.names([TensorSpec("", "", (dim,))]) if n in within]
            elif not set(dim) & set("=,"):
                names.append(dim)
        return list(dict.fromkeys(names))


@dataclass(frozen=True)
class ReadSignature:
    """The job that gives a Signature."""

    model: Path
    doing = "reading the model"

    def run(self) -> Signature:
        from routetune.evaluators.model import files
        from routetune.evaluators.tasks.generate import recognition
        from routetune.evaluators.tasks.inspection import declared_tensors

        model = files.load(self.model)
        inputs, outputs = declared_tensors(model)
        is_decoder = recognition.recognise(inputs, outputs, Settings()) is not None
        return Signature(inputs, outputs, is_decoder, self._custom_operators(model))

    def _custom_operators(self, model: "ir.Model") -> tuple[str, ...]:
        import onnx

        from routetune.evaluators.model.reference import Reference

        unknown = dict.fromkeys(
            f"{node.domain}.{node.op_type}".lstrip(".")
            for node in model.graph.all_nodes()
            if not onnx.defs.has(node.op_type, node.domain) and node.domain != "com.microsoft"
        )
        try:
            if unknown:
                Reference(self.model)
        except Exception:  # ONNX Runtime's errors have no base of their own.
            return tuple(unknown)
        return ()


def _tensor(spec: TensorSpec) -> dict[str, Any]:
    dims = None if spec.dims is None else list(spec.dims)
    return {"name": spec.name, "dtype": spec.dtype, "dims": dims, "shape": show_shape(spec.dims)}
