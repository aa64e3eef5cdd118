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

from routetune.evaluators.kernels.base import LIBRARY_SCRATCH_BYTES
from routetune.evaluators.kernels.lowering import Lowering, Unsuited
from routetune.evaluators.kernels.products import epilogues
from routetune.evaluators.kernels.products.call import IntegerProduct, Product
from routetune.evaluators.kernels.regions import Kernel, Region, fixed_shape
from routetune.evaluators.kernels.views import FP8, INT8, WORD_BYTES
from routetune.evaluators.model import graph
from routetune.evaluators.model.graph import Value, attribute
from routetune.evaluators.model.tensors import Array
from routetune.evaluators.passes.traits import Prior

_LARGEST = {FP8: 448.0, INT8: 127.0}


@dataclass(frozen=True)
class _Layer:
    node: ir.Node
    weight: Array
    """With a row for each output."""
    epilogue: epilogues.Epilogue


def _match(node: ir.Node) -> Region | None:
    if not graph.is_op(node, "MatMul", "Gemm") or not fixed_shape(node.outputs[0]):
        return None
    weight = graph.weights(_unrounded(node.inputs[1]))
    is_plain = attribute(node, "alpha", 1) == attribute(node, "beta", 1) == 1
    if weight is None or weight.ndim != 2 or not is_plain or attribute(node, "transA"):
        return None
    weight = weight if attribute(node, "transB") else weight.T
    epilogue = epilogues.after(node, len(weight))
    if epilogue is None or not _has_whole_words(weight, item_bytes=2):
        return None
    sources = _unrounded(node.inputs[0]), epilogue.residual
    return Region(node, sources, epilogue.result, partial(_lower, _Layer(node, weight, epilogue)))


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
    epilogue = layer.epilogue
    if lowering.is_made(epilogue.result):  # It adds two products, and the other has the Add.
        epilogue = epilogue.without_residual()
    rest: dict[str, Any] = {
        "out": lowering.result(epilogue.result),
        "bias": None if epilogue.bias is None else lowering.constant(epilogue.bias),
        "residual": epilogue.residual and lowering.operand(epilogue.residual),
        "activation": epilogue.activation,
        "scratch": lowering.temporary("uint8", LIBRARY_SCRATCH_BYTES),
    }
    source = layer.node.inputs[0]
    quantizer = _quantizer(source)
    if quantizer is None or not _has_whole_words(layer.weight, item_bytes=1):
        x = lowering.operand(_unrounded(source))
        return Product(x=x, weight=lowering.constant(layer.weight), **rest)
    return _in_8_bits(layer.weight.astype(np.float32), quantizer, lowering, rest)


def _in_8_bits(
    weight: Array, quantizer: ir.Node, lowering: Lowering, rest: dict[str, Any]
) -> Product | IntegerProduct:
    scale, zero = graph.scalar(quantizer.inputs[1]), graph.constant(quantizer.inputs[2])
    dtype = "" if zero is None else zero.dtype.name
    if not scale or dtype not in _LARGEST:
        raise Unsuited
    x = lowering.quantized(quantizer, scale, dtype)
    largest = np.abs(weight).max(axis=None if dtype == FP8 else 1, keepdims=True)
    steps = np.where(largest, largest, 1) / _LARGEST[dtype]
    if dtype == FP8:
        stored = lowering.constant(weight / steps, ml_dtypes.float8_e4m3fn)
        return Product(x=x, weight=stored, alpha=scale * steps.item(), **rest)
    return IntegerProduct(
        x=x,
        weight=lowering.constant(np.rint(weight / steps), np.int8),
        scales=lowering.constant(scale * steps.ravel(), np.float32),
        sums=lowering.temporary("int32", *rest["out"].shape),
        **rest,
    )


PASS = Kernel(
    name="cublas_products",
    help="Run products by cuBLASLt, with their bias, activation and residual",
    gpu=Prior.LIKELY,
    library="cuBLASLt",
    has_8_bits=True,
    goes_with=("pack_qkv=on", "fold_scale=on", "tanh_gelu=on", "lean_gelu=off"),
    match=_match,
)
