"""Puts a fusion barrier after each norm, which changes no value."""

import onnx_ir as ir

from routetune.evaluators.passes import barriers
from routetune.evaluators.passes.base import Pattern
from routetune.evaluators.passes.traits import Prior


def _match(node: ir.Node) -> ir.Node | None:
    return node if barriers.family(node) == "norms" and barriers.fits_after(node) else None


PASS = Pattern(
    name="barrier_norms",
    help="Stop fusions after each norm",
    order=650,
    gpu=Prior.ON_REQUEST,
    cpu=Prior.ON_REQUEST,
    match=_match,
    replace=barriers.put_after,
)
