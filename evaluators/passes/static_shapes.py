"""Writes the profile's shapes into the inputs, when the profile is one point.

The engine then takes no other shape, and all arithmetic on shapes can be folded.
"""

import onnx_ir as ir

from routetune.evaluators.model.specs import Profile
from routetune.evaluators.passes.base import Preparation


def _run(model: ir.Model, profile: Profile) -> bool:
    if not profile.is_one_point:
        return False
    changed = False
    for value in model.graph.inputs:
        shape = ir.Shape(profile.opt[str(value.name)])
        changed |= value.shape != shape
        value.shape = shape
    return changed


REWRITE = Preparation(name="static_shapes", help="Fix the inputs to the one shape given", run=_run)
