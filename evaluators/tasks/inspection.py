"""Learns what a sweep needs to know of a model."""

from collections.abc import Sequence
from dataclasses import replace

import onnx_ir as ir

from routetune.configs.settings import Settings
from routetune.evaluators import passes
from routetune.evaluators.data.samples import roles
from routetune.evaluators.data.samples.survey import survey
from routetune.evaluators.errors import ModelError, RouteFailure, some
from routetune.evaluators.model import (
    decoder,
    files,
    graph,
    normalize,
    optional_inputs,
    plugins,
    shapes,
    signature,
    symbols,
)
from routetune.evaluators.model.specs import Decoder, ModelInfo, Profile, TensorSpec
from routetune.evaluators.model.steps import Steps
from routetune.evaluators.model.tensors import Tensors
from routetune.evaluators.passes.precision import dynamic
from routetune.evaluators.tasks.generate import decoder_padding

_NO_OPSET = 1 << 10  # For a model with no standard operator, which is never too old.
_QUANTIZED = ("Quantize", "Dequantize", "QLinear", "Integer", "MatMulNBits", "QGemm")
_RANDOM = (
    *("RandomNormal", "RandomNormalLike", "RandomUniform", "RandomUniformLike"),
    *("Bernoulli", "Multinomial"),
)


def inspect(settings: Settings) -> ModelInfo:
    """Describe the model and settle its shapes, or raise ModelError with the fix."""
    assert settings.model is not None
    model = files.load(settings.model)
    for library in settings.plugins:
        plugins.is_for_onnxruntime(library)  # It checks that the file is there.
    inputs, outputs = declared_tensors(model)
    seen = survey(settings, inputs, outputs, decoder.recognise(inputs, outputs, settings))
    found = seen.decoder
    if found:
        prompts = [sample[decoder.IDS] for sample in seen.outlines]
        found = decoder.with_limits(found, inputs, settings, prompts)
        steps = Steps(found, inputs, decoder.profiles(found, inputs, settings, prompts))
        found = decoder_padding.with_slot_mask(steps, model, settings)
    profiles, notes = _profiles(inputs, found, seen.outlines, settings)
    notes += _notes_on_defaults(model, inputs, settings)
    nodes = list(model.graph.all_nodes())
    info = ModelInfo(
        inputs,
        outputs,
        profiles,
        found,
        weight_files=tuple(files.weight_files(model)),
        plugins=settings.plugins,
        size_bytes=files.weight_bytes(model),
        opset=model.opset_imports.get("", _NO_OPSET),
        fixed_precision=_fixed_precision(model),
        unfit_for_tensorrt=tuple(_named(node) for node in nodes if _is_unfit(node)),
        rewrites={},
        approximate=(),
        yielded_sha256=seen.yielded_sha256,
        notes=tuple(notes),
        random_nodes=tuple(_named(node) for node in nodes if _is_random(node)),
        needs_clean_copy=files.had_sparse_weights(model) or bool(found and found.needs_slot_mask),
        is_mostly_products=dynamic.is_mostly_products(model),
    )
    # These two come last, since they change the model.
    info = _with_true_shapes(info, model)
    return passes.offered(model, info)


def declared_tensors(model: ir.Model) -> tuple[tuple[TensorSpec, ...], tuple[TensorSpec, ...]]:
    """Inline the model's functions, and describe its inputs and its outputs."""
    normalize.inline_functions(model)
    if any(value.type is None for value in model.graph.outputs):  # As graph surgery leaves them.
        normalize.infer_shapes(model)
    return _inputs(model), signature.outputs(model)


def _inputs(model: ir.Model) -> tuple[TensorSpec, ...]:
    """Describe the inputs. From here on, the model's optional ones are no constants."""
    specs = signature.inputs(model)
    optional_inputs.detach_defaults(model, specs)
    values = {value.name: value for value in model.graph.inputs}
    return tuple(
        replace(spec, decides_shape=roles.decides_shape(values[spec.name])) for spec in specs
    )


def _profiles(
    inputs: Sequence[TensorSpec],
    found: Decoder | None,
    samples: Sequence[Tensors],
    settings: Settings,
) -> tuple[tuple[Profile, ...], list[str]]:
    """Return the profiles, and a note for each assumption made. `samples` may be outlines."""
    if found:
        decoder.refuse_optional_inputs(inputs, samples)
        profiles = decoder.profiles(found, inputs, settings, [s[decoder.IDS] for s in samples])
        return profiles, decoder.notes(Steps(found, inputs, profiles))
    if settings.prompt_tokens or settings.new_tokens or settings.max_context:
        raise ModelError(
            "--max-context, --prompt-tokens and --new-tokens need a decoder with input_ids, logits "
            "and a cache, whose shapes are not otherwise given. Leave them out."
        )
    profiles, notes = shapes.resolve(inputs, settings, samples)
    signature.refuse_empty_timing(inputs, profiles)
    return profiles, notes + _left_out(inputs, samples, settings)


def _notes_on_defaults(
    model: ir.Model, inputs: Sequence[TensorSpec], settings: Settings
) -> list[str]:
    notes = []
    optional = [f"'{spec.name}'" for spec in inputs if spec.default]
    if optional and not settings.inputs:
        notes.append(
            f"Optional inputs are gated at their defaults: {some(optional)}. Give the values "
            "that you use with --inputs."
        )
    if weights := [f"'{name}'" for name in optional_inputs.listed_weights(model)]:
        notes.append(
            f"Weights are listed among the inputs: {some(weights, 3)}. They are tuned as "
            "constants, so an export may not let you override them."
        )
    return notes


def _with_true_shapes(info: ModelInfo, model: ir.Model) -> ModelInfo:
    """Correct for declared shapes that the open inputs contradict. Runtimes would trust them."""
    try:
        normalize.standardize(model)
    except RouteFailure:
        return info
    if not symbols.forget_stale_shapes(model):
        return info
    normalize.infer_shapes(model)
    return replace(info, outputs=signature.outputs(model), needs_clean_copy=True)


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
    if node.op_type == "MatMulNBits":  # The `standard_ops` rewrite unpacks it.
        return False
    if node.op_type not in ("QuantizeLinear", "DequantizeLinear"):
        return node.domain != "trt" and any(word in node.op_type for word in _QUANTIZED)
    zero = graph.constant(graph.operand(node, 2))
    return zero is not None and (
        zero.dtype.name.startswith("uint") or bool(zero.astype(float).any())
    )


def _is_random(node: ir.Node) -> bool:
    training = graph.operand(node, 2)
    if node.op_type == "Dropout" and training is not None:
        return graph.scalar(training) != 0
    return graph.is_op(node, *_RANDOM)


def _named(node: ir.Node) -> str:
    return f"{node.op_type} '{node.name or node.outputs[0].name}'"
