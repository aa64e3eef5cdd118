"""Puts a fusion barrier after each depthwise convolution, which changes no value."""

import onnx_ir as ir

from routetune.evaluators.model import graph
from routetune.evaluators.passes import barriers
from routetune.evaluators.passes.base import Pattern


def _match(node: ir.Node) -> ir.Node | None:
    if not graph.is_op(node, "Conv") or graph.attribute(node, "group", 1) == 1:
        return None
    return node if graph.channels(node.inputs[1]) == 1 and barriers.fits_after(node) else None


REWRITE = Pattern(
    name="barrier_depthwise",
    help="Stop fusions after each depthwise convolution",
    match=_match,
    replace=barriers.put_after,
)
