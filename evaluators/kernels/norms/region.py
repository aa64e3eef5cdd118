"""Matches a LayerNorm or an RMSNorm over the last axis, in any form, and an Add before it."""

from dataclasses import dataclass
from functools import partial

import numpy as np
import onnx_ir as ir

from routetune.evaluators.kernels.base import PER_THREAD
from routetune.evaluators.kernels.lowering import Lowering
from routetune.evaluators.kernels.norms.call import WIDEST, Norm
from routetune.evaluators.kernels.regions import Kernel, Region, leads_only_to
from routetune.evaluators.model import graph
from routetune.evaluators.model.graph import fixed_shape
from routetune.evaluators.model.tensors import Array
from routetune.evaluators.passes.norms import formulas, layer_norm
from routetune.evaluators.passes.traits import Prior

_FUSED = "LayerNormalization", "RMSNormalization"


@dataclass(frozen=True)
class _Norm:
    source: ir.Value
    result: ir.Value
    gain: Array
    shift: Array | None
    epsilon: float
    centres: bool


def _match(node: ir.Node) -> Region | None:
    shape = fixed_shape(node.outputs[0]) if graph.is_op(node, *_FUSED, "Div", "Mul") else []
    if not shape or shape[-1] % PER_THREAD or shape[-1] > WIDEST:
        return None
    norm = _fused(node, shape[-1]) or _written_out(node, shape[-1])
    if norm is None:
        return None
    return Region(node, _terms(norm.source), norm.result, partial(_lower, norm))


def _fused(node: ir.Node, width: int) -> _Norm | None:
    if not graph.is_op(node, *_FUSED):
        return None
    given = [graph.weights(each) for each in node.inputs[1:] if each is not None]
    vectors = [each for each in given if each is not None and each.shape == (width,)]
    source, epsilon = node.inputs[0], graph.attribute(node, "epsilon", 1e-5)
    if source is None or len(vectors) < len(given) or not graph.is_last_axis_norm(node):
        return None
    gain, shift, *_ = *vectors, None
    return _Norm(source, node.outputs[0], gain, shift, epsilon, node.op_type[0] == "L")


def _written_out(node: ir.Node, width: int) -> _Norm | None:
    found = formulas.normalized_by(node)
    if found is None or found.axes != [-1]:
        return None
    centred = layer_norm.PASS.match(node)
    end = node.outputs[0]
    end, gain = formulas.following(end, "Mul", [width], -1) or (end, np.ones(width))
    end, shift = formulas.following(end, "Add", [width], -1) or (end, None)
    source = centred[1] if centred else found.source
    return _Norm(source, end, gain, shift, found.epsilon, bool(centred))


def _terms(source: ir.Value) -> list[graph.Value]:
    """The operands of the Add that makes it, unless that broadcasts. Or else the value itself."""
    add = graph.producer(source, "Add")
    is_plain = add and all(fixed_shape(each) == fixed_shape(source) for each in add.inputs)
    return list(add.inputs) if add and is_plain else [source]


def _lower(norm: _Norm, lowering: Lowering) -> Norm:
    terms = [norm.source] if lowering.is_made(norm.source) else _terms(norm.source)
    x, residual, *_ = *map(lowering.operand, terms), None
    keeps_sum = residual and not leads_only_to(norm.source, norm.result)
    return Norm(
        x=x,
        residual=residual,
        gain=lowering.constant(norm.gain),
        shift=None if norm.shift is None else lowering.constant(norm.shift),
        epsilon=float(norm.epsilon),
        centres=norm.centres,
        summed=lowering.result(norm.source) if keeps_sum else None,
        out=lowering.result(norm.result),
    )


PASS = Kernel(
    name="cuda_norms",
    help="Run each norm, with the Add before it, in a kernel of ours",
    gpu=Prior.LIKELY,
    goes_with=("image_norm=off", "split_batch=off"),
    match=_match,
)
