"""Writes the profile's shapes into the inputs, when the profile is one point.

The engine then takes no other shape, and all arithmetic on shapes can be folded.
"""

import onnx_ir as ir

from routetune.evaluators.passes.base import Context, Preparation
from routetune.evaluators.passes.traits import Prior


def _run(model: ir.Model, context: Context) -> bool:
    if not context.profile.is_one_point:
        return False
    changed = False
    for value in model.graph.inputs:
        shape = ir.Shape(context.profile.opt[str(value.name)])
        changed |= value.shape != shape
        value.shape = shape
    return changed


PASS = Preparation(
    name="static_shapes",
    help="Fix the inputs to the one shape given",
    order=10,
    gpu=Prior.LIKELY,
    cpu=Prior.POSSIBLE,
    run=_run,
)
