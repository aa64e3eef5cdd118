"""Replaces the erf GELU with its tanh approximation, for which GPUs have an instruction.

Approximate: the two differ by at most 0.0005 at any input.
"""

from dataclasses import replace

import onnx_ir as ir

from routetune.evaluators.passes.activations import gelu
from routetune.evaluators.passes.base import Pattern
from routetune.evaluators.passes.traits import Prior


def _match(node: ir.Node) -> gelu.Gelu | None:
    found = gelu.in_any_form(node)
    return replace(found, approximate="tanh") if found and found.approximate == "none" else None


PASS = Pattern(
    name="tanh_gelu",
    help="Compute GELU with tanh",
    exact=False,
    order=90,
    gpu=Prior.LIKELY,
    cpu=Prior.POSSIBLE,
    match=_match,
    replace=gelu.write,
    opset=20,
)
