"""Linear layers with constant weights, and folding a scale and shift into one."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import onnx_ir as ir

from routetune.evaluators.model import graph
from routetune.evaluators.model.graph import Writer, attribute, operand, weights
from routetune.evaluators.model.tensors import Array


@dataclass(frozen=True)
class Linear:
    """A layer that multiplies its input by constant weights, and may add a constant bias."""

    node: ir.Node
    """A Conv, Gemm or MatMul."""
    weight: Array
    bias: Array | None
    weight_axis: int
    """The weight's axis of output channels."""
    output: ir.Value
    """The node's output or, for a MatMul with a bias, that of its Add."""

    @property
    def channels(self) -> int:
        return int(self.weight.shape[self.weight_axis])

    @property
    def matrix(self) -> Array:
        """A product's weight, with a column for each output channel."""
        return self.weight if self.weight_axis == 1 else self.weight.T

    @property
    def channel_axis(self) -> int:
        """The output's, counted from the end."""
        return 1 - self.weight.ndim if self.node.op_type == "Conv" else -1

    @property
    def is_plain_product(self) -> bool:
        """Whether it is just input × weight + bias."""
        node = self.node
        is_plain = not attribute(node, "transA") and attribute(node, "alpha", 1) == 1
        return node.op_type != "Conv" and is_plain

    def rebuilt(
        self, writer: Writer, source: graph.Value, weight: Array, bias: Array | None
    ) -> ir.Value:
        """Write the same operator with other parameters."""
        parameters = [
            writer.constant(p, self.weight.dtype) for p in (weight, bias) if p is not None
        ]
        if self.node.op_type != "MatMul":
            return writer.op(self.node.op_type, source, *parameters, **self.node.attributes)
        product = writer.op("MatMul", source, parameters[0])
        return product if bias is None else writer.op("Add", product, parameters[1])

    def set_bias(self, bias: ir.Value) -> None:
        """Have the layer add this value in place of its bias. A MatMul's is in the Add after it."""
        adder = self.output.producer()
        assert adder is not None
        if adder is self.node:
            adder.resize_inputs(3)
        slot = 2 if adder is self.node else 1 - adder.inputs.index(self.node.outputs[0])
        adder.replace_input_with(slot, bias)

    def scaled(self, writer: Writer, scale: Array, shift: Array | None = None) -> ir.Value:
        """Write the layer whose output is this one's × scale + shift, for each channel."""
        shape = [-1 if axis == self.weight_axis else 1 for axis in range(self.weight.ndim)]
        bias = shift if self.bias is None else self.bias * scale + (0 if shift is None else shift)
        return self.rebuilt(writer, self.node.inputs[0], self.weight * scale.reshape(shape), bias)


def linear_making(value: graph.Value) -> Linear | None:
    """The layer whose output is this value, if it is one's."""
    if value is None:
        return None
    for product, addend in graph.both_orders(graph.producer(value, "Add")):
        node, bias = graph.sole_producer(product, "MatMul"), weights(addend)
        weight = weights(node.inputs[1]) if node else None
        if node and weight is not None and bias is not None and bias.shape == weight.shape[1:]:
            return Linear(node, weight, bias, 1, value) if weight.ndim == 2 else None
    node = graph.producer(value, "Conv", "Gemm", "MatMul")
    weight = weights(node.inputs[1]) if node else None
    if node is None or weight is None or (node.op_type != "Conv" and weight.ndim != 2):
        return None
    axis = 0 if node.op_type == "Conv" or attribute(node, "transB", 0) else 1
    bias = weights(operand(node, 2))
    if operand(node, 2) is not None and (bias is None or bias.shape != (weight.shape[axis],)):
        return None
    return Linear(node, weight, bias, axis, value) if attribute(node, "beta", 1) == 1 else None


def linear_from(node: ir.Node) -> Linear | None:
    """The layer that starts at a node, with the Add of its bias if it has one."""
    add = graph.sole_user(node.outputs[0], "Add")
    with_bias = linear_making(add.outputs[0]) if add else None
    return with_bias if with_bias and with_bias.node is node else linear_making(node.outputs[0])


def side_by_side(layers: Sequence[Linear], axis: int) -> tuple[Array, Array | None]:
    """The weight and bias of one layer with all their outputs. `axis` is as `weight_axis`."""
    weight = np.concatenate(
        [e.weight if e.weight_axis == axis else e.weight.T for e in layers], axis
    )
    if all(each.bias is None for each in layers):
        return weight, None
    biases = [np.zeros(e.channels, weight.dtype) if e.bias is None else e.bias for e in layers]
    return weight, np.concatenate(biases)


def per_channel(array: Array, channels: int, axis: int) -> Array | None:
    """The constant as a vector, if it varies along `axis` (from the end) at most."""
    if array.size == 1:
        return np.full(channels, array.item())
    if array.size == channels and array.ndim >= -axis and array.shape[axis] == channels:
        return array.reshape(-1)
    return None


def of_batchnorm(norm: ir.Node) -> tuple[Array, Array] | None:
    """Its scale and shift for each channel, in fp64. None unless they are constants."""
    arrays = [weights(value) for value in norm.inputs[1:]]
    if attribute(norm, "training_mode") or any(each is None for each in arrays):
        return None
    gain, shift, mean, variance = (np.asarray(each, np.float64) for each in arrays)
    scale = gain / np.sqrt(variance + attribute(norm, "epsilon", 1e-5))
    return scale, shift - mean * scale
