"""Learns what a sweep needs to know of a model."""

import hashlib
from collections.abc import Sequence

import onnx_ir as ir

from routetune.configs.settings import Settings
from routetune.configs.sources import Source
from routetune.evaluators import plugins, rewrites
from routetune.evaluators.errors import ModelError
from routetune.evaluators.model import decoder, files, shapes
from routetune.evaluators.model.specs import ModelInfo, TensorSpec, envelope
from routetune.evaluators.model.tensors import Tensors
from routetune.evaluators.rewrites import graph, normalize
from routetune.evaluators.samples import reading, roles

_QUANTIZED = ("Quantize", "Dequantize", "QLinear", "Integer", "MatMulNBits", "QGemm")
_RANDOM = (
    *("RandomNormal", "RandomNormalLike", "RandomUniform", "RandomUniformLike"),
    *("Bernoulli", "Multinomial"),
)


def inspect(settings: Settings) -> ModelInfo:
    assert settings.model is not None
    model = files.load(settings.model)
    for library in settings.plugins:
        plugins.is_for_onnxruntime(library)  # It checks that the file is there.
    normalize.inline_functions(model)
    top = model.graph
    if any(value.type is None for value in top.outputs):  # As graph surgery often leaves them.
        normalize.infer_shapes(model)
    inputs = tuple(_spec(v, "input") for v in top.inputs if v.name not in top.initializers)
    outputs = tuple(_spec(value, "output") for value in dict.fromkeys(top.outputs))
    found = decoder.recognise(inputs, outputs, settings)
    stored = reading.read(settings.inputs, inputs, "input")
    if found and any(not found.cache.keys().isdisjoint(each.tensors) for each in stored):
        found = None  # The user brings caches of their own.
    samples = reading.checked_inputs(stored, inputs, found, settings)
    if found:
        profiles = decoder.profiles(found, inputs, settings, [s[decoder.IDS] for s in samples])
        batch, length = profiles[0].opt[decoder.IDS]
        notes = [
            f"This decoder is tuned for {found.new_tokens} new tokens after a prompt of {length}, "
            f"at batch {batch}. --new-tokens, --prompt-tokens and --dim set them."
        ]
    elif settings.prompt_tokens or settings.new_tokens:
        raise ModelError(
            "--prompt-tokens and --new-tokens need a decoder with input_ids, logits and a cache, "
            "whose shapes are not otherwise given. Leave them out."
        )
    else:
        profiles, notes = shapes.resolve(inputs, settings, samples)
        notes += _left_out(inputs, samples, settings)
    facts = {
        "weight_files": tuple(files.weight_files(model)),
        "size_bytes": files.weight_bytes(model),
        "opset": model.opset_imports.get("", 1 << 10),
        "fixed_precision": _fixed_precision(model),
        "unfit_for_tensorrt": tuple(map(_named, filter(_is_unfit, top.all_nodes()))),
        "random_nodes": tuple(map(_named, filter(_is_random, top.all_nodes()))),
    }
    steps = found is not None and all(each.max[decoder.IDS][0] == 1 for each in profiles)
    offered = rewrites.matching(model, envelope(profiles), steps=steps)
    return ModelInfo(
        inputs,
        outputs,
        profiles,
        found,
        plugins=settings.plugins,
        rewrites={rewrite.name: rewrite.help for rewrite in offered},
        approximate=tuple(rewrite.name for rewrite in offered if not rewrite.exact),
        yielded_sha256=_yielded(settings.inputs, samples),
        notes=tuple(notes),
        **facts,  # type: ignore[arg-type]
    )


def _left_out(
    inputs: Sequence[TensorSpec], samples: Sequence[Tensors], settings: Settings
) -> list[str]:
    """A note for each input that the user's samples do not all hold."""
    names = [spec.name for spec in inputs if any(spec.name not in each for each in samples)]
    if names and any(not source.function for source in settings.reference):
        raise ModelError(
            f"The samples lack the input '{names[0]}', so the reference cannot be reproduced. "
            "Add its file, or leave the reference out."
        )
    return [f"No file is given for '{name}', so its values are generated." for name in names]


def _yielded(sources: Sequence[Source], samples: Sequence[Tensors]) -> str:
    digest = hashlib.sha256()
    for sample in samples if any(source.function for source in sources) else ():
        for value in sample.values():
            digest.update(repr(value.shape).encode() + value.tobytes())
    return digest.hexdigest()


def _fixed_precision(model: ir.Model) -> str | None:
    if any(word in node.op_type for node in model.graph.all_nodes() for word in _QUANTIZED):
        return "the model is quantized already, and is tuned as it is"
    tensors = [tensor for tensor in files.tensors(model) if tensor.dtype.is_floating_point()]
    narrow = sum(tensor.size for tensor in tensors if tensor.dtype.itemsize <= 2)
    if 2 * narrow > sum(tensor.size for tensor in tensors):
        return "the model is in 16 bits already, and is tuned as it is"
    return None


def _is_unfit(node: ir.Node) -> bool:
    """TensorRT takes only QuantizeLinear and DequantizeLinear, symmetric and signed."""
    if node.op_type not in ("QuantizeLinear", "DequantizeLinear"):
        return node.domain != "trt" and any(word in node.op_type for word in _QUANTIZED)
    zero = graph.constant(graph.operand(node, 2))
    return zero is not None and (
        zero.dtype.name.startswith("uint") or bool(zero.astype(float).any())
    )


def _is_random(node: ir.Node) -> bool:
    if node.op_type == "Dropout" and (training := graph.operand(node, 2)) is not None:
        return graph.scalar(training) != 0
    return graph.is_op(node, *_RANDOM)


def _named(node: ir.Node) -> str:
    return f"{node.op_type} '{node.name or node.outputs[0].name}'"


def _spec(value: ir.Value, role: str) -> TensorSpec:
    dtype = value.dtype if isinstance(value.type, ir.TensorType) else None
    if dtype is None or dtype == ir.DataType.UNDEFINED or not _is_plain(dtype):
        raise ModelError(
            f"The {role} '{value.name}' has the type {value.type}. routetune takes tensors of "
            "float16, float32, float64, whole-byte integers and bool. Export the model with those."
        )
    dims = None if value.shape is None else tuple(map(_dimension, value.shape))
    decides_shape = role == "input" and roles.decides_shape(value)
    return TensorSpec(str(value.name), dtype.numpy().name, dims, decides_shape)


def _is_plain(dtype: ir.DataType) -> bool:
    return dtype.numpy().kind in "fiub" and dtype.numpy().isbuiltin == 1


def _dimension(dim: int | ir.SymbolicDim) -> int | str | None:
    if isinstance(dim, int):
        return dim if dim >= 0 else None
    return dim.value or None
