"""Matches squeeze and excitation from its mean on. Its two layers are products or convolutions."""

import math
from dataclasses import dataclass
from functools import partial

import numpy as np
import onnx_ir as ir

from routetune.evaluators.kernels import activations, layouts, runs
from routetune.evaluators.kernels.base import PER_THREAD
from routetune.evaluators.kernels.excitations.call import Excitation
from routetune.evaluators.kernels.lowering import Lowering
from routetune.evaluators.kernels.regions import Kernel, Region, leads_only_to
from routetune.evaluators.model import graph
from routetune.evaluators.model.graph import Value, fixed_shape
from routetune.evaluators.model.tensors import Array
from routetune.evaluators.passes.affine import linear_making
from routetune.evaluators.passes.convolution.layers import convolution
from routetune.evaluators.passes.traits import Prior


@dataclass(frozen=True)
class _Layer:
    """A dense layer and its activation, on one vector for each image."""

    source: Value
    weight: Array
    """With a row for each output."""
    bias: Array
    activation: str


def _match(node: ir.Node) -> Region | None:
    image = node.inputs[0] if _is_mean_of_pixels(node) else None
    shape = fixed_shape(image)
    if image is None or math.prod(shape[2:]) < 2 or shape[1] % PER_THREAD:
        return None
    for product in (user for user in image.consumers() if graph.is_op(user, "Mul")):
        for own, gates in graph.both_orders(product):
            if own is not image or fixed_shape(gates) != [*shape[:2], *[1] * len(shape[2:])]:
                continue
            second = _layer(activations.gate_making(_unshaped(gates)), shape[0])
            hidden = second and second.source and second.source.producer()
            first = _layer(activations.ending_in(hidden), shape[0]) if hidden else None
            mean, result = node.outputs[0], product.outputs[0]
            if first and second and first.source is mean and leads_only_to(mean, result, image):
                return Region(node, [image], result, partial(_lower, image, first, second, result))
    return None


def _is_mean_of_pixels(node: ir.Node) -> bool:
    pixel_axes = list(range(2 - (graph.rank(graph.operand(node, 0)) or 0), 0))
    is_mean = graph.is_op(node, "ReduceMean") and graph.reduced_axes(node) == pixel_axes
    return is_mean or graph.is_op(node, "GlobalAveragePool")


def _unshaped(value: Value) -> Value:
    while (earlier := graph.source(value, *graph.RESHAPES)) is not None:
        value = earlier
    return value


def _layer(activated: tuple[str, Value] | None, batch: int) -> _Layer | None:
    linear = linear_making(_unshaped(activated[1])) if activated else None
    if activated is None or linear is None:
        return None
    conv = convolution(linear.node)
    if not (conv.is_pointwise if conv else linear.is_plain_product):
        return None
    weight = linear.weight.reshape(linear.channels, -1) if conv else linear.matrix.T
    source = linear.node.inputs[0]
    if math.prod(fixed_shape(source)) != batch * weight.shape[1]:
        return None
    bias = np.zeros(len(weight)) if linear.bias is None else linear.bias
    return _Layer(_unshaped(source), weight, bias, activated[0])


def _lower(
    image: ir.Value, first: _Layer, second: _Layer, result: ir.Value, lowering: Lowering
) -> Excitation:
    (batch, channels, *extent), order = fixed_shape(image), layouts.channels_last(image)
    return Excitation(
        x=layouts.operand(lowering, image, order),
        first_weight=lowering.constant(first.weight),
        first_bias=lowering.constant(first.bias, np.float32),
        activation=first.activation,
        second_weight=lowering.constant(second.weight.T),
        second_bias=lowering.constant(second.bias),
        gate=second.activation,
        sums=lowering.temporary("float32", batch, runs.count(math.prod(extent)), channels),
        hidden=lowering.temporary("float32", batch, len(first.bias)),
        out=layouts.result(lowering, result, order, [image]),
    )


PASS = Kernel(
    name="cuda_excitations",
    help="Run squeeze and excitation in kernels of ours",
    gpu=Prior.LIKELY,
    goes_with=("pooled_mean=off", "channels_last_mean=off", "split_batch=off"),
    match=_match,
)
