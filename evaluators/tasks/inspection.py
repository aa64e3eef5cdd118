"""Learns what a sweep needs to know of a model."""

from collections.abc import Sequence
from dataclasses import replace

import onnx_ir as ir

from routetune.configs.settings import Settings
from routetune.evaluators import passes, tasks
from routetune.evaluators.data.samples import roles
from routetune.evaluators.errors import RouteFailure, some
from routetune.evaluators.model import (
    files,
    graph,
    normalize,
    optional_inputs,
    plugins,
    signature,
    symbols,
)
from routetune.evaluators.model.specs import ModelInfo, TensorSpec
from routetune.evaluators.passes.precision import dynamic
from routetune.evaluators.tasks.encoder_decoder import inspection as whole
from routetune.evaluators.tasks.generate import inspection as decoders
from routetune.evaluators.tasks.tensors import inspection as one_call

_NO_OPSET = 1 << 10  # For a model with no standard operator, which is never too old.
_QUANTIZED = ("Quantize", "Dequantize", "QLinear", "Integer", "MatMulNBits", "QGemm")
_KEEPING_ALL_VALUES = (*graph.RESHAPES, "Identity", "Transpose")
_INDEX_TYPES = (ir.DataType.INT32, ir.DataType.INT64)
_RANDOM = (
    *("RandomNormal", "RandomNormalLike", "RandomUniform", "RandomUniformLike"),
    *("Bernoulli", "Multinomial"),
)


def inspect(settings: Settings) -> ModelInfo:
    """Describe the model and settle its shapes, or raise ModelError with the fix."""
    for library in settings.plugins:
        plugins.is_for_onnxruntime(library)  # It checks that the file is there.
    info = whole.inspect(settings) if settings.has_parts else _of_one_file(settings)
    return replace(info, task=tasks.recognise(info, settings.processor_folder, settings.task))


def _of_one_file(settings: Settings) -> ModelInfo:
    assert settings.model is not None
    model = files.load(settings.model)
    inputs, outputs = declared_tensors(model)
    info = decoders.describe(model, inputs, outputs, settings)
    info = info or one_call.describe(inputs, outputs, settings)
    nodes = list(model.graph.all_nodes())
    is_untidy = files.had_sparse_weights(model) or symbols.has_placeholders(model)
    info = replace(
        info,
        weight_files=tuple(files.weight_files(model)),
        plugins=settings.plugins,
        size_bytes=files.weight_bytes(model),
        opset=model.opset_imports.get("", _NO_OPSET),
        fixed_precision=_fixed_precision(model),
        unfit_for_tensorrt=tuple(_named(node) for node in nodes if _is_unfit(node)),
        notes=(*info.notes, *_notes_on_defaults(model, inputs, settings)),
        random_nodes=tuple(_named(node) for node in nodes if _is_random(node)),
        needs_clean_copy=info.needs_clean_copy or is_untidy,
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
        replace(
            spec,
            decides_shape=roles.decides_shape(values[spec.name]),
            table_rows=_table_rows(values[spec.name]),
        )
        for spec in specs
    )


def _table_rows(ids: ir.Value) -> int | None:
    """A lookup within a branch may never be made, and so does not count."""
    limits = []
    for node, slot in ids.uses():
        if node.graph is not ids.graph:
            continue
        is_to_index = graph.is_op(node, "Cast") and graph.attribute(node, "to", 0) in _INDEX_TYPES
        if slot == 0 and (is_to_index or graph.is_op(node, *_KEEPING_ALL_VALUES)):
            limits.append(_table_rows(node.outputs[0]))
        elif slot == 1 and graph.is_op(node, "Gather") and (sizes := graph.sizes(node.inputs[0])):
            limits.append(sizes[graph.attribute(node, "axis", 0)])
    return min(filter(None, limits), default=None)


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
