"""Learns what a sweep needs to know of a model."""

import onnx_ir as ir

from routetune.configs.settings import Settings
from routetune.evaluators import rewrites
from routetune.evaluators.errors import ModelError
from routetune.evaluators.model import files, shapes
from routetune.evaluators.model.samples import read_inputs
from routetune.evaluators.model.specs import ModelInfo, TensorSpec

_QUANTIZED = ("Quantize", "Dequantize", "QLinear", "Integer", "MatMulNBits", "QGemm")


def inspect(settings: Settings) -> ModelInfo:
    assert settings.model is not None
    model = files.load(settings.model)
    graph = model.graph
    inputs = tuple(_spec(v, "input") for v in graph.inputs if v.name not in graph.initializers)
    outputs = tuple(_spec(value, "output") for value in graph.outputs)
    samples = read_inputs(settings.inputs, inputs) if settings.inputs else []
    seen = [{name: value.shape for name, value in sample.items()} for sample in samples]
    profile, notes = shapes.resolve(inputs, settings, seen)
    weight_files, size_bytes = tuple(files.weight_files(model)), files.weight_bytes(model)
    quantized = any(word in node.op_type for node in graph.all_nodes() for word in _QUANTIZED)
    offered = rewrites.matching(model, profile)
    return ModelInfo(
        inputs,
        outputs,
        profile,
        weight_files,
        size_bytes,
        quantized,
        {rewrite.name: rewrite.help for rewrite in offered},
        tuple(rewrite.name for rewrite in offered if not rewrite.exact),
        tuple(notes),
    )


def _spec(value: ir.Value, role: str) -> TensorSpec:
    dtype = value.dtype if isinstance(value.type, ir.TensorType) else None
    if dtype is None or dtype == ir.DataType.UNDEFINED or not _is_plain(dtype):
        raise ModelError(
            f"The {role} '{value.name}' has the type {value.type}. routetune takes tensors of "
            "float16, float32, float64, whole-byte integers and bool. Export the model with those."
        )
    dims = None if value.shape is None else tuple(map(_dimension, value.shape))
    return TensorSpec(str(value.name), dtype.numpy().name, dims)


def _is_plain(dtype: ir.DataType) -> bool:
    return dtype.numpy().kind in "fiub" and dtype.numpy().isbuiltin == 1


def _dimension(dim: int | ir.SymbolicDim) -> int | str | None:
    if isinstance(dim, int):
        return dim if dim >= 0 else None
    return dim.value or None
