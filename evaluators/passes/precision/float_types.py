"""The float types as precisions."""

import onnx_ir as ir

from routetune.evaluators.data.samples.workload import Split
from routetune.evaluators.passes import barriers
from routetune.evaluators.passes.base import Context, Precision
from routetune.evaluators.passes.precision import floats, suspects
from routetune.evaluators.passes.precision.repair import Suspect

_SUSPECT_SAMPLES = 64


def _narrow(model: ir.Model, context: Context) -> None:
    recipe = context.recipe
    refused = (str(node.name) for node in model.graph.all_nodes() if node.op_type in recipe.refused)
    keep = {*recipe.keep, *map(barriers.name_after, recipe.keep), *refused}
    floats.narrow(model, recipe.precision, keep)


def _suspects(model: ir.Model, context: Context) -> list[Suspect]:
    workload = context.workload
    assert workload is not None
    samples = [workload.inputs(index) for index in workload.spread(_SUSPECT_SAMPLES, Split.TUNING)]
    wide = suspects.for_fp16(model, samples, workload.info.plugins)
    return wide if context.recipe.cpu else wide + suspects.for_barriers(model)


FP32 = Precision(name="fp32", exact=True, native=True, opset=0, run=lambda model, context: None)
FP16 = Precision(
    name="fp16", native=True, repaired="mixed", opset=0, run=_narrow, suspects=_suspects
)
# Before this opset, Conv and the pooling operators have no bf16 form.
BF16 = Precision(name="bf16", native=True, opset=22, run=_narrow)
