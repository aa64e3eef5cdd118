"""Matches a product with constant weights, with its bias, and an activation or a residual after it.

Between quantizers it runs in 8 bits. In fp8 the weight has one scale, and not the graph's one for
each output: a float's error does not depend on its scale, and cuBLASLt then needs no more.
"""

from dataclasses import dataclass
from functools import partial
from typing import Any

import ml_dtypes
import numpy as np
import onnx_ir as ir

from routetune.evaluators.kernels import epilogues, layouts
from routetune.evaluators.kernels.base import LIBRARY_SCRATCH_BYTES
from routetune.evaluators.kernels.lowering import Lowering, Unsuited
from routetune.evaluators.kernels.products.call import FUSED_ACTIVATIONS, IntegerProduct, Product
from routetune.evaluators.kernels.regions import Kernel, Region
from routetune.evaluators.kernels.views import FP8, INT8, WORD_BYTES
from routetune.evaluators.model import graph
from routetune.evaluators.model.graph import Value, attribute, fixed_shape
from routetune.evaluators.model.tensors import Array
from routetune.evaluators.passes.traits import Prior

_LARGEST = {FP8: 448.0, INT8: 127.0}


@dataclass(frozen=True)
class _Layer:
    node: ir.Node
    weight: Array
    """With a row for each output."""
    bias: Array | None
    epilogue: epilogues.Epilogue


def _match(node: ir.Node) -> Region | None:
    if not graph.is_op(node, "MatMul", "Gemm") or not fixed_shape(node.outputs[0]):
        return None
    weight = graph.weights(_unrounded(node.inputs[1]))
    is_plain = attribute(node, "alpha", 1) == attribute(node, "beta", 1) == 1
    if weight is None or weight.ndim != 2 or not is_plain or attribute(node, "transA"):
        return None
    weight = weight if attribute(node, "transB") else weight.T
    if (found := _biased(node, len(weight))) is None or not _has_whole_words(weight, item_bytes=2):
        return None
    bias, value = found
    epilogue = epilogues.after(value, layouts.plain(value), FUSED_ACTIVATIONS)
    sources = _unrounded(node.inputs[0]), epilogue.residual
    lower = partial(_lower, _Layer(node, weight, bias, epilogue))
    return Region(node, sources, epilogue.result, lower)


def _biased(node: ir.Node, outputs: int) -> tuple[Array | None, ir.Value] | None:
    """Its bias, and its result with that. None for a Gemm that adds anything else."""
    value, given = node.outputs[0], graph.operand(node, 2)
    bias = _vector(given, outputs)
    if given is not None and bias is None:
        return None
    for first, second in graph.both_orders(add := graph.sole_user(value, "Add")):
        if add and first is value and bias is None:
            bias = _vector(second, outputs)
            value = value if bias is None else add.outputs[0]
    while (reshape := graph.sole_user(value, "Reshape")) and _width(reshape.outputs[0]) == outputs:
        value = reshape.outputs[0]
    return bias, value


def _vector(value: Value, size: int) -> Array | None:
    array = graph.weights(value)
    return array.ravel() if array is not None and array.size == size == _width(value) else None


def _width(value: Value) -> int | None:
    return next(reversed(fixed_shape(value)), None)


def _quantizer(value: Value) -> ir.Node | None:
    """The QuantizeLinear of a symmetric round trip that ends in the value."""
    restorer = graph.producer(value, "DequantizeLinear")
    node = graph.producer(restorer.inputs[0], "QuantizeLinear") if restorer else None
    if node is None or restorer is None or node.inputs[1:] != restorer.inputs[1:]:
        return None
    zero = graph.constant(graph.operand(node, 2))
    return node if zero is not None and not zero.astype(np.float32).any() else None


def _unrounded(value: Value) -> Value:
    quantizer = _quantizer(value)
    return quantizer.inputs[0] if quantizer else value


def _has_whole_words(weight: Array, item_bytes: int) -> bool:
    return all(size * item_bytes % WORD_BYTES == 0 for size in weight.shape)


def _lower(layer: _Layer, lowering: Lowering) -> Product | IntegerProduct:
    source = layer.node.inputs[0]
    quantizer = _quantizer(source)
    if quantizer is not None and _has_whole_words(layer.weight, item_bytes=1):
        return _in_8_bits(layer, quantizer, lowering)
    x, weight = lowering.operand(_unrounded(source)), lowering.constant(layer.weight)
    return Product(x=x, weight=weight, **_last_fields(layer, lowering))


def _last_fields(layer: _Layer, lowering: Lowering) -> dict[str, Any]:
    return {
        "bias": None if layer.bias is None else lowering.constant(layer.bias),
        "scratch": lowering.temporary("uint8", LIBRARY_SCRATCH_BYTES),
        **epilogues.lower(layer.epilogue, lowering, layer.node.inputs[0]),
    }


def _in_8_bits(layer: _Layer, quantizer: ir.Node, lowering: Lowering) -> Product | IntegerProduct:
    weight = layer.weight.astype(np.float32)
    scale, zero = graph.scalar(quantizer.inputs[1]), graph.constant(quantizer.inputs[2])
    dtype = "" if zero is None else zero.dtype.name
    if not scale or dtype not in _LARGEST:
        raise Unsuited
    x = lowering.quantized(quantizer, scale, dtype)
    largest = np.abs(weight).max(axis=None if dtype == FP8 else 1, keepdims=True)
    steps = np.where(largest, largest, 1) / _LARGEST[dtype]
    if dtype == FP8:
        stored = lowering.constant(weight / steps, ml_dtypes.float8_e4m3fn)
        return Product(
            x=x, weight=stored, alpha=scale * steps.item(), **_last_fields(layer, lowering)
        )
    return IntegerProduct(
        x=x,
        weight=lowering.constant(np.rint(weight / steps), np.int8),
        scales=lowering.constant(scale * steps.ravel(), np.float32),
        sums=lowering.temporary("int32", x.size // weight.shape[1], len(weight)),
        **_last_fields(layer, lowering),
    )


PASS = Kernel(
    name="cublas_products",
    help="Run products by cuBLASLt, with their bias, activation and residual",
    gpu=Prior.LIKELY,
    library="cuBLASLt",
    has_8_bits=True,
    goes_with=(
        "pack_qkv=on",
        "fold_scale=on",
        "tanh_gelu=on",
        "lean_gelu=off",
        "patch_matmul=on",
        "split_batch=off",
    ),
    match=_match,
)
