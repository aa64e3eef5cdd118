"""Keeps only the branch with a cache of a decoder that Optimum merged.

Such a model is one If on `use_cache_branch`, which hides its layers from other rewrites and from
quantization. Given an empty cache, that branch computes what the other does, unless it was traced
for a single token. The gate tells. The input stays, so that callers need not change.
"""

import onnx_ir as ir

from routetune.evaluators.model import graph
from routetune.evaluators.model.steps import BRANCH
from routetune.evaluators.passes.base import Context, Preparation
from routetune.evaluators.passes.folding import fold_constants
from routetune.evaluators.passes.traits import Load, Prior


def _run(model: ir.Model, context: Context) -> bool:
    switches = [value for value in model.graph.inputs if value.name == BRANCH]
    choices = [user for each in switches for user in each.consumers() if graph.is_op(user, "If")]
    for node in choices:
        node.replace_input_with(0, graph.Writer(node, "one_branch").constant([True]))
    if choices:
        fold_constants.PASS.run(model, context)
    return bool(choices)


PASS = Preparation(
    name="one_branch",
    help="Run a merged decoder's prompts through its cache branch too",
    order=30,
    gpu=Prior.LIKELY,
    cpu=Prior.LIKELY,
    likely_for=(Load.WEIGHTS,),
    run=_run,
)
