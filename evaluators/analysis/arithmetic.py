"""Counts the multiplications and additions in a node's products.

Elementwise arithmetic is left out: the bytes that it moves cost far more.
"""

import math
from collections.abc import Callable, Sequence

import onnx_ir as ir

from routetune.evaluators.model import graph

Shape = tuple[int, ...]
Count = Callable[[ir.Node, Sequence[Shape], Shape], float]
"""Takes a node, its inputs' shapes and its first output's, and returns its multiplications."""

_PRECISIONS = {
    ir.DataType.FLOAT16: "fp16",
    ir.DataType.BFLOAT16: "bf16",
    ir.DataType.INT8: "int8",
    ir.DataType.UINT8: "int8",
    ir.DataType.FLOAT8E4M3FN: "fp8",
}
_INT8_ACCURACY_LEVEL = 4  # At this level, MatMulNBits rounds its activations to 8 bits too.


def operations(node: ir.Node, inputs: Sequence[Shape], output: Shape) -> int:
    """Two for each multiplication, with the addition that follows it. 0 if it is no product."""
    count = _COUNTS.get(node.op_type)
    return 2 * round(count(node, inputs, output)) if count else 0


def precision(node: ir.Node) -> str:
    """The type that a product's factors are in. It is 8 bits only if both of them are."""
    if graph.attribute(node, "accuracy_level") == _INT8_ACCURACY_LEVEL:
        return "int8"
    first = node.inputs[0]
    restorers = [graph.producer(value, "DequantizeLinear") for value in node.inputs[:2]]
    if restorers[0] is not None and restorers[-1] is not None:
        first = restorers[0].inputs[0]
    if first is None or first.dtype is None:
        return "fp32"
    return _PRECISIONS.get(first.dtype, "fp32")


def _convolution(slot: int) -> Count:
    return lambda node, inputs, output: math.prod(output) * math.prod(inputs[slot][1:])


def _transposed_convolution(node: ir.Node, inputs: Sequence[Shape], output: Shape) -> float:
    return math.prod(inputs[0]) * math.prod(inputs[1][1:])


def _matrix_product(node: ir.Node, inputs: Sequence[Shape], output: Shape) -> float:
    return math.prod(output) * inputs[0][-2 if graph.attribute(node, "transA") else -1]


def _einsum(node: ir.Node, inputs: Sequence[Shape], output: Shape) -> float:
    """Each output value sums over the letters that two factors share and the result lacks."""
    terms, _, result = graph.attribute(node, "equation").replace(" ", "").partition("->")
    if len(inputs) != 2:
        return 0
    first, second = terms.split(",")
    leading, _, trailing = first.partition("...")
    sizes = dict(zip(leading, inputs[0], strict=False))
    sizes |= dict(zip(reversed(trailing), reversed(inputs[0]), strict=False))
    summed = [size for letter, size in sizes.items() if letter in second and letter not in result]
    return math.prod(output) * math.prod(summed)


def _attention(node: ir.Node, inputs: Sequence[Shape], output: Shape) -> float:
    """Queries times keys, then weights times values. A causal one needs only half of them."""
    if node.domain:  # ONNX Runtime's operator of this name has other inputs.
        return 0
    past = inputs[4][-2] if len(inputs) > 4 and inputs[4] else 0
    keys = past + inputs[1][-2]
    share = 0.5 if graph.attribute(node, "is_causal") and not past else 1
    return share * keys * (math.prod(inputs[0]) + math.prod(output))


def _recurrence(node: ir.Node, inputs: Sequence[Shape], output: Shape) -> float:
    return math.prod(inputs[0][:2]) * (math.prod(inputs[1]) + math.prod(inputs[2]))


_COUNTS: dict[str, Count] = {
    **dict.fromkeys(("Conv", "ConvInteger"), _convolution(1)),
    "QLinearConv": _convolution(3),
    "ConvTranspose": _transposed_convolution,
    **dict.fromkeys(("MatMul", "Gemm", "MatMulInteger", "QLinearMatMul"), _matrix_product),
    **dict.fromkeys(
        ("MatMulNBits", "DynamicQuantizeMatMul", "MatMulIntegerToFloat"), _matrix_product
    ),
    "Einsum": _einsum,
    "Attention": _attention,
    **dict.fromkeys(("LSTM", "GRU", "RNN"), _recurrence),
}
