"""Matches an InstanceNormalization, alone or between the Reshapes that make it a GroupNorm.

It takes an Add of a vector for each image before it, as diffusion models have.
"""

import math
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import onnx_ir as ir

from routetune.evaluators.kernels import activations, layouts, runs
from routetune.evaluators.kernels.base import MOST_ELEMENTS, PER_THREAD
from routetune.evaluators.kernels.group_norms.call import GroupNorm
from routetune.evaluators.kernels.lowering import Lowering
from routetune.evaluators.kernels.regions import Kernel, Region
from routetune.evaluators.model import graph
from routetune.evaluators.model.graph import Value, fixed_shape
from routetune.evaluators.model.tensors import Array
from routetune.evaluators.passes.affine import per_channel
from routetune.evaluators.passes.traits import Prior


@dataclass(frozen=True)
class _Norm:
    source: ir.Value
    result: ir.Value
    groups: int
    epsilon: float
    gain: Array
    shift: Array
    addend: Value = None


def _match(node: ir.Node) -> Region | None:
    if (norm := _norm(node)) is None:
        return None
    norm = _with_addend(_with_constant(_with_constant(norm, "Mul"), "Add"))
    activation, result = activations.following(norm.result) or ("none", norm.result)
    lower = partial(_lower, replace(norm, result=result), activation)
    return Region(node, [norm.source, norm.addend], result, lower)


def _norm(node: ir.Node) -> _Norm | None:
    if not graph.is_op(node, "InstanceNormalization"):
        return None
    source, result = node.inputs[0], node.outputs[0]
    gain, shift = map(graph.weights, node.inputs[1:])
    image, back = graph.source(source, "Reshape"), graph.sole_user(result, "Reshape")
    if back and fixed_shape(image) == fixed_shape(back.outputs[0]):
        source, result = image, back.outputs[0]
    shape, grouped = fixed_shape(source), fixed_shape(node.inputs[0])
    if source is None or gain is None or shift is None or len(shape) < 3 or not grouped:
        return None
    members, rest = divmod(shape[1], grouped[1])
    if rest or shape[0] != grouped[0] or shape[1] % PER_THREAD or math.prod(shape) >= MOST_ELEMENTS:
        return None
    gain, shift = (each.astype(np.float32).repeat(members) for each in (gain, shift))
    return _Norm(source, result, grouped[1], graph.attribute(node, "epsilon", 1e-5), gain, shift)


def _with_constant(norm: _Norm, op_type: str) -> _Norm:
    """Take in a factor or a term for each channel."""
    rank = len(fixed_shape(norm.result))
    for own, other in graph.both_orders(node := graph.sole_user(norm.result, op_type)):
        array = graph.weights(other) if own is norm.result else None
        if node and array is not None and array.ndim <= rank:
            if (vector := per_channel(array, len(norm.gain), 1 - rank)) is None:
                break
            factor, term = (vector, 0) if op_type == "Mul" else (1, vector)
            gain, shift = norm.gain * factor, norm.shift * factor + term
            return replace(norm, result=node.outputs[0], gain=gain, shift=shift)
    return norm


def _with_addend(norm: _Norm) -> _Norm:
    shape = fixed_shape(norm.source)
    for image, vector in graph.both_orders(graph.producer(norm.source, "Add")):
        is_vector = fixed_shape(vector) == [*shape[:2], *[1] * len(shape[2:])]
        if image and is_vector and fixed_shape(image) == shape != fixed_shape(vector):
            return replace(norm, source=image, addend=vector)
    return norm


def _lower(norm: _Norm, activation: str, lowering: Lowering) -> GroupNorm:
    batch, channels, *extent = fixed_shape(norm.source)
    order = layouts.channels_last(norm.source)
    of_runs = partial(lowering.temporary, "float32", batch, runs.count(math.prod(extent)), channels)
    of_channels = partial(lowering.temporary, "float32", batch, channels)
    return GroupNorm(
        x=layouts.operand(lowering, norm.source, order),
        addend=lowering.operand(norm.addend) if norm.addend else None,
        groups=norm.groups,
        epsilon=float(norm.epsilon),
        gain=lowering.constant(norm.gain, np.float32),
        shift=lowering.constant(norm.shift, np.float32),
        activation=activation,
        means=of_runs(),
        squares=of_runs(),
        factors=of_channels(),
        terms=of_channels(),
        out=layouts.result(lowering, norm.result, order, [norm.source, norm.addend]),
    )


PASS = Kernel(
    name="cuda_group_norms",
    help="Run GroupNorm and InstanceNorm, with the activation after them, in kernels of ours",
    gpu=Prior.POSSIBLE,
    goes_with=("split_batch=off",),
    match=_match,
)
