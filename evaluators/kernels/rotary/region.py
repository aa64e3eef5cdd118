"""Matches x × cos + rotate_half(x) × sin, over four axes with the depth last."""

from functools import partial

import onnx_ir as ir

from routetune.evaluators.kernels.base import PER_THREAD
from routetune.evaluators.kernels.lowering import Lowering, Unsuited
from routetune.evaluators.kernels.regions import Kernel, Region
from routetune.evaluators.kernels.rotary.call import Rotary
from routetune.evaluators.model.graph import fixed_shape
from routetune.evaluators.passes.attention import rotary
from routetune.evaluators.passes.traits import Prior


def _match(node: ir.Node) -> Region | None:
    for found in rotary.readings(node):
        shape, table = fixed_shape(found.source), fixed_shape(found.cos)
        fits = shape == fixed_shape(node.outputs[0]) and table == fixed_shape(found.sin)
        if fits and table and table[-1:] == shape[-1:] and table[-1] % (2 * PER_THREAD) == 0:
            sources = found.source, found.cos, found.sin
            return Region(node, sources, node.outputs[0], partial(_lower, found))
    return None


def _lower(found: rotary.Rotation, lowering: Lowering) -> Rotary:
    out = lowering.result(found.node.outputs[0])
    x, cos, sin = (
        lowering.operand(each, lambda view: view.has_whole_words).broadcast(out.shape)
        for each in (found.source, found.cos, found.sin)
    )
    if cos.strides != sin.strides:
        raise Unsuited
    return Rotary(x=x, cos=cos, sin=sin, out=out)


PASS = Kernel(
    name="cuda_rotary",
    help="Run rotary position embeddings in a kernel of ours",
    gpu=Prior.LIKELY,
    match=_match,
)
