"""Puts a fusion barrier after each depthwise convolution, which changes no value."""

import onnx_ir as ir

from routetune.evaluators.model import graph
from routetune.evaluators.passes import barriers
from routetune.evaluators.passes.base import Pattern
from routetune.evaluators.passes.traits import Prior


def _match(node: ir.Node) -> ir.Node | None:
    if not graph.is_op(node, "Conv") or graph.attribute(node, "group", 1) == 1:
        return None
    return node if graph.channels(node.inputs[1]) == 1 and barriers.fits_after(node) else None


PASS = Pattern(
    name="barrier_depthwise",
    help="Stop fusions after each depthwise convolution",
    order=660,
    gpu=Prior.ON_REQUEST,
    cpu=Prior.ON_REQUEST,
    match=_match,
    replace=barriers.put_after,
)
