"""Norms, activations and packed products."""

import math

import numpy as np
import onnx_ir as ir

from routetune.evaluators.model import graph
from routetune.evaluators.model.tensors import Array
from routetune.evaluators.passes.standard_ops.writer import NodeWriter


def skip_norm(writer: NodeWriter) -> dict[int, ir.Value]:
    """A residual sum, and its LayerNorm or RMSNorm."""
    is_centred = writer.anchor.op_type == "SkipLayerNormalization"
    source, skip, gain, *rest = writer.operands(5)
    shift, bias = rest if is_centred else (None, rest[0])
    total = writer.plus(writer.plus(source, skip), bias)
    normed = _normed(writer, total, gain, writer.attribute("epsilon", 1e-12), is_centred)
    return {0: writer.plus(normed, shift), 3: total}


def simplified_norm(writer: NodeWriter) -> dict[int, ir.Value] | None:
    """An RMSNorm over the last axis."""
    source, gain = writer.operands(2)
    if writer.attribute("axis", -1) not in (-1, (graph.rank(source) or 0) - 1):
        return None
    return {0: _normed(writer, source, gain, writer.attribute("epsilon", 1e-5), False)}


def _normed(
    writer: NodeWriter, source: graph.Value, gain: graph.Value, epsilon: float, is_centred: bool
) -> ir.Value:
    """In fp32, since the squares overflow fp16."""

    def mean(value: graph.Value) -> ir.Value:
        if writer.opset < 18:
            return writer.op("ReduceMean", value, axes=[-1])
        return writer.op("ReduceMean", value, writer.integers(-1))

    is_narrow = writer.dtype != ir.DataType.FLOAT
    if is_narrow:
        source = writer.op("Cast", source, to=ir.DataType.FLOAT)
    if is_centred:
        source = writer.op("Sub", source, mean(source))
    square = mean(writer.op("Pow", source, writer.constant(2, np.float32)))
    size = writer.op("Sqrt", writer.op("Add", square, writer.constant(epsilon, np.float32)))
    normed = writer.op("Div", source, size)
    if is_narrow:
        normed = writer.op("Cast", normed, to=writer.dtype)
    return writer.op("Mul", normed, gain)


def gelu(writer: NodeWriter) -> dict[int, ir.Value]:
    """GELU by the error function, after a bias if there is one."""
    x = writer.plus(*writer.operands(2))
    curve = writer.op("Erf", writer.op("Div", x, writer.number(math.sqrt(2))))
    return {0: _gated(writer, x, curve)}


def fast_gelu(writer: NodeWriter) -> dict[int, ir.Value]:
    """GELU by tanh, after a bias if there is one."""
    x = writer.plus(*writer.operands(2))
    cubic = writer.op("Mul", writer.op("Pow", x, writer.number(3)), writer.number(0.044715))
    scaled = writer.op("Mul", writer.op("Add", x, cubic), writer.number(math.sqrt(2 / math.pi)))
    return {0: _gated(writer, x, writer.op("Tanh", scaled))}


def _gated(writer: NodeWriter, x: ir.Value, curve: ir.Value) -> ir.Value:
    half = writer.op("Mul", x, writer.number(0.5))
    return writer.op("Mul", half, writer.op("Add", curve, writer.number(1)))


def matmul_n_bits(writer: NodeWriter) -> dict[int, ir.Value] | None:
    """A product with the weights unpacked to floats, which any runtime and block size allow."""
    source, *parameters, groups, bias = writer.operands(6)
    packed, scales, zeros = map(graph.constant, parameters)
    bits, block = writer.attribute("bits", 4), writer.attribute("block_size")
    is_constant = (zeros is None) == (parameters[2] is None)
    if packed is None or scales is None or not is_constant or groups or 8 % bits:
        return None
    columns, depth = writer.attribute("N"), writer.attribute("K")
    scales = scales.reshape(columns, -1, 1).astype(np.float32)
    if zeros is None:
        zeros = np.full(scales.shape, 1 << (bits - 1))
    elif zeros.dtype == np.uint8:
        zeros = _unpacked(zeros.reshape(columns, -1), bits)[:, : scales.shape[1]]
    levels = _unpacked(packed.reshape(columns, -1), bits).reshape(columns, -1, block)
    weight = (levels - zeros.reshape(scales.shape).astype(np.float32)) * scales
    constant = writer.constant(weight.reshape(columns, -1)[:, :depth].T, writer.dtype.numpy())
    return {0: writer.plus(writer.op("MatMul", source, constant), bias)}


def _unpacked(rows: Array, bits: int) -> Array:
    """The lowest bits of a byte come first."""
    fields: Array = (rows[..., None] >> np.arange(0, 8, bits, dtype=np.uint8)) & (1 << bits) - 1
    return fields.reshape(len(rows), -1)
