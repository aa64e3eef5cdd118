"""Brings a model into the form that rewrites rely on."""

import onnx
import onnx.version_converter
import onnx_ir as ir
from onnx_ir.passes import common

from routetune.evaluators.errors import RouteFailure, first_line
from routetune.evaluators.model import symbols
from routetune.evaluators.model.graph import attribute, is_op

# ONNX's own passes need a whole message, but only the values of tensors this small.
_SMALL_TENSOR_BYTES = 1024
_ASIDE = "routetune.aside"
_ONE_AXIS_SOFTMAX = 13  # Before this opset, it spans every axis from the one named.


def standardize(model: ir.Model) -> None:
    """Inline local functions, sort the nodes, name each uniquely, and unlist weights as inputs.

    Any input that still has an initializer counts as a weight, so detach defaults first.
    """
    inline_functions(model)
    try:
        model.graph.sort()
    except ValueError as error:
        raise RouteFailure(f"the graph cannot be sorted: {first_line(error)}") from error
    common.RemoveInitializersFromInputsPass()(model)
    model.ir_version = max(model.ir_version, 4)  # The first in which weights need not be inputs.
    for index, node in enumerate(model.graph.all_nodes()):
        node.name = node.name or f"{node.op_type}_{index}"
    common.NameFixPass()(model)
    symbols.forget_placeholders(model)


def inline_functions(model: ir.Model) -> None:
    """Replace each call of a local function by the function's nodes."""
    if model.functions:
        common.InlinePass()(model)


def remove_unused(model: ir.Model) -> None:
    """Remove the nodes and weights that no output depends on."""
    common.RemoveUnusedNodesPass()(model)


def infer_shapes(model: ir.Model) -> None:
    """Fill in the types and shapes that ONNX can work out."""
    common.ShapeInferencePass(check_type=False, strict_mode=False, data_prop=True)(model)


def upgrade_opset(model: ir.Model, opset: int) -> ir.Model:
    """Return the model itself if it is new enough, else a converted one that takes its weights."""
    current = model.opset_imports.get("", opset)
    if current >= opset:
        return model
    if current < _ONE_AXIS_SOFTMAX <= opset:
        _mark_last_axes(model)
    _move_schemaless(model, "", _ASIDE)
    try:
        upgraded = _converted(model, opset)
    except (
        RuntimeError,
        onnx.version_converter.ConvertError,
        onnx.shape_inference.InferenceError,
    ) as error:
        cause = first_line(error)
        raise RouteFailure(
            f"it needs opset {opset}, and opset {current} did not convert: {cause}"
        ) from error
    _move_schemaless(upgraded, _ASIDE, "")
    needed = onnx.helper.find_min_ir_version_for([onnx.helper.make_opsetid("", opset)])
    upgraded.ir_version = max(upgraded.ir_version, needed)
    standardize(upgraded)
    return upgraded


def _move_schemaless(model: ir.Model, old_domain: str, new_domain: str) -> None:
    """ONNX Runtime has an operator in the standard domain that the converter would stop at."""
    model.opset_imports.pop(_ASIDE, None)
    for node in model.graph.all_nodes():
        if (node.domain, node.op_type) == (old_domain, "SimplifiedLayerNormalization"):
            node.domain = new_domain
            model.opset_imports.setdefault(new_domain, 1)


def _mark_last_axes(model: ir.Model) -> None:
    """Write `axis=-1` on each Softmax that is over the last axis.

    Otherwise the converter flattens around it, and no runtime then knows it for attention.
    """
    nodes = [n for n in model.graph.all_nodes() if is_op(n, "Softmax", "LogSoftmax")]
    if nodes:
        symbols.annotate(model)
    for node in nodes:
        if attribute(node, "axis", 1) == len(symbols.dims(node.inputs[0])) - 1:
            node.attributes["axis"] = ir.AttrInt64("axis", -1)


def _converted(model: ir.Model, opset: int) -> ir.Model:
    """Convert the model with its large weights standing aside as inputs, then put them back."""
    graph = model.graph
    weights = {}
    for name, value in list(graph.initializers.items()):
        tensor = value.const_value
        if tensor is not None and tensor.nbytes > _SMALL_TENSOR_BYTES:
            weights[name] = tensor
            del graph.initializers[name]
            graph.inputs.append(value)
        elif isinstance(tensor, ir.ExternalTensor):
            value.const_value = ir.tensor(tensor.numpy())
    converted = ir.from_proto(onnx.version_converter.convert_version(ir.to_proto(model), opset))
    for value in converted.graph.inputs:
        if value.name in weights:
            value.const_value = weights[value.name]
            converted.graph.register_initializer(value)
    return converted
