"""Puts a fusion barrier after each norm, which changes no value."""

import onnx_ir as ir

from routetune.evaluators.passes import barriers
from routetune.evaluators.passes.base import Pattern


def _match(node: ir.Node) -> ir.Node | None:
    return node if barriers.family(node) == "norms" and barriers.fits_after(node) else None


REWRITE = Pattern(
    name="barrier_norms",
    help="Stop fusions after each norm",
    match=_match,
    replace=barriers.put_after,
)
