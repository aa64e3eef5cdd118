"""Puts QuantizeLinear and DequantizeLinear around the layers that have weights.

For TensorRT: symmetric scales, one for each weight channel, float biases and float outputs. For
a CPU, ONNX Runtime's integer kernels want uint8 activations and int32 biases, and the outputs of
convolutions and of their residual sums quantized.
"""

from collections.abc import Mapping
from dataclasses import dataclass

import ml_dtypes
import numpy as np
import onnx_ir as ir

from routetune.evaluators.model import graph, normalize
from routetune.evaluators.model.tensors import Array
from routetune.evaluators.passes.affine import Linear, linear_from, linear_making
from routetune.evaluators.passes.calibration.ranges import Ranges
from routetune.evaluators.passes.precision import biases, integers, rounding
from routetune.evaluators.passes.recipe import Recipe

_FP8_LARGEST = 448.0
_LARGEST_BIAS = 2.0**30  # In steps of its scale. It is stored in 32 bits, and sums are added to it.


def layers(model: ir.Model, *, nested: bool = False) -> list[Linear]:
    """Those that can be quantized, in the order in which they run. `nested` enters subgraphs."""
    scope = model.graph.all_nodes() if nested else model.graph
    nodes = (node for node in scope if graph.is_op(node, "Conv", "Gemm", "MatMul"))
    found = (linear_making(node.outputs[0]) for node in nodes)
    return [each for each in found if each and each.weight.dtype == np.float32]


def observed(model: ir.Model) -> list[ir.Value]:
    """The values whose ranges `quantize` needs."""
    pairs = ((layer.node.inputs[0], activated(layer)) for layer in layers(model))
    return [value for pair in pairs for value in pair if value is not None]


def quantize(
    model: ir.Model,
    recipe: Recipe,
    ranges: Ranges,
    means: Mapping[str, Array] | None = None,
    covariances: Mapping[str, Array] | None = None,
) -> None:
    """Quantize each layer of a standardised model that the recipe does not keep.

    Given the `means` of its input's channels, a layer's bias makes up for its rounded weights.
    A convolution that is named in `covariances` has weights whose rounding errors cancel.
    """
    quantizer = _Quantizer(recipe, ranges, dict(means or {}), covariances or {}, model.graph)
    for layer in layers(model):
        if layer.node.name not in recipe.keep:
            quantizer.add(layer)
    normalize.remove_unused(model)


def activated(layer: Linear) -> ir.Value:
    """A Relu after the layer becomes part of its output's quantization."""
    relu = graph.sole_user(layer.output, "Relu")
    return relu.outputs[0] if relu else layer.output


def _is_residual(value: ir.Value) -> bool:
    add = graph.producer(graph.past(value, "Relu"), "Add")
    return add is not None and any(graph.producer(each, "DequantizeLinear") for each in add.inputs)


def _stored_weight(stored: Array, scale: Array, axis: int, writer: graph.Writer) -> ir.Value:
    inputs = ((stored, np.int8), (scale, np.float32), (np.zeros(scale.shape), np.int8))
    return writer.op("DequantizeLinear", *(writer.constant(*each) for each in inputs), axis=axis)


@dataclass
class _Quantizer:
    """Rounds layers one at a time, and each activation once."""

    recipe: Recipe
    ranges: Ranges
    means: dict[str, Array]
    covariances: Mapping[str, Array]
    nodes: ir.Graph

    def __post_init__(self) -> None:
        precision, self.cpu = self.recipe.precision, self.recipe.cpu
        self.places = {node: place for place, node in enumerate(self.nodes)}
        self.dtype = np.dtype(ml_dtypes.float8_e4m3fn if precision == "fp8" else np.int8)
        self.largest = _FP8_LARGEST if precision == "fp8" else 127.0
        self.rounded: dict[ir.Value, ir.Value] = {}

    def add(self, layer: Linear) -> None:
        node, source = layer.node, layer.node.inputs[0]
        assert source is not None
        writer, is_fused = graph.Writer(node, "quantize"), self.cpu and node.op_type == "Conv"
        if is_fused and _is_residual(source):
            self.round_for_all(source)
        if (rounded := self.activation(source, writer)) is None:
            return
        with_bias = linear_from(node)
        node.replace_input_with(0, rounded)
        if self.cpu:
            scale = self.cpu_scales(with_bias or layer, biases.scale_of(rounded))
            stored = self.cpu_weights(layer, scale)
            if with_bias and (means := self.means.get(str(source.name))) is not None:
                with_bias = biases.corrected(with_bias, stored, scale, means, writer)
            node.replace_input_with(1, _stored_weight(stored, scale, layer.weight_axis, writer))
        else:
            node.replace_input_with(1, self.gpu_weight(layer, writer))
        if is_fused:
            self.round_for_all(activated(layer))
        elif self.cpu and with_bias:
            biases.store_in_32_bits(with_bias, writer)

    def round_for_all(self, value: ir.Value) -> None:
        """A CPU runtime computes a value in 8 bits only if nothing reads it unrounded."""
        uses = list(value.uses())
        is_read_in_subgraph = any(user not in self.places for user, _ in uses)
        if value in self.rounded or not uses or is_read_in_subgraph or value.is_graph_output():
            return
        first = min((user for user, _ in uses), key=self.places.__getitem__)
        if (rounded := self.activation(value, graph.Writer(first, "requantize"))) is not None:
            for user, slot in uses:
                user.replace_input_with(slot, rounded)

    def activation(self, value: ir.Value, writer: graph.Writer) -> ir.Value | None:
        """None if its range is not finite."""
        if value not in self.rounded:
            low, high = self.ranges[str(value.name)]
            low, high = min(low, 0.0), max(high, 0.0)
            if not np.isfinite(high - low):
                return None
            scale = (high - low) / 255 if self.cpu else max(-low, high) / self.largest
            scale = max(scale, integers.SMALLEST_SCALE)
            zero = np.uint8(round(-low / scale)) if self.cpu else np.zeros((), self.dtype)
            result = self.round_trip(writer, value, np.asarray(scale), zero)
            self.rounded[value] = self.rounded[result] = result
            if value.name in self.means:
                self.means[str(result.name)] = self.means[str(value.name)]
        return self.rounded[value]

    def cpu_scales(self, layer: Linear, input_scale: Array) -> Array:
        scale = integers.scales(layer.weight, layer.weight_axis)
        if layer.bias is not None:  # Dead channels have tiny weights.
            scale = np.maximum(scale, np.abs(layer.bias) / input_scale / _LARGEST_BIAS)
        return scale if self.recipe.per_channel else np.asarray(scale.max())

    def cpu_weights(self, layer: Linear, scale: Array) -> Array:
        steps = layer.weight / integers.along(scale, layer.weight, layer.weight_axis)
        covariance = self.covariances.get(str(layer.node.name))
        return np.rint(steps) if covariance is None else rounding.compensated(steps, covariance)

    def gpu_weight(self, layer: Linear, writer: graph.Writer) -> ir.Value:
        """TensorRT rounds the weights itself as it builds."""
        axis = layer.weight_axis
        others = tuple(other for other in range(layer.weight.ndim) if other != axis)
        scale = np.maximum(np.abs(layer.weight).max(others) / self.largest, integers.SMALLEST_SCALE)
        zero = np.zeros(scale.size, self.dtype)
        return self.round_trip(writer, layer.node.inputs[1], scale, zero, axis=axis)

    def round_trip(
        self, writer: graph.Writer, value: graph.Value, scale: Array, zero: object, **axis: int
    ) -> ir.Value:
        parameters = writer.constant(scale, np.float32), writer.constant(zero)
        stored = writer.op("QuantizeLinear", value, *parameters, **axis)
        return writer.op("DequantizeLinear", stored, *parameters, **axis)
