"""Keeps only the branch with a cache of a decoder that Optimum merged.

Such a model is one If on `use_cache_branch`, which hides its layers from other rewrites and from
quantization. Given an empty cache, that branch computes what the other does, unless it was traced
for a single token. The gate tells. The input stays, so that callers need not change.
"""

import onnx_ir as ir

from routetune.evaluators.model import graph
from routetune.evaluators.model.specs import Profile
from routetune.evaluators.model.steps import BRANCH
from routetune.evaluators.passes import fold_constants
from routetune.evaluators.passes.base import Preparation


def _run(model: ir.Model, profile: Profile) -> bool:
    switches = [value for value in model.graph.inputs if value.name == BRANCH]
    choices = [user for each in switches for user in each.consumers() if graph.is_op(user, "If")]
    for node in choices:
        node.replace_input_with(0, graph.Writer(node, "one_branch").constant([True]))
    if choices:
        fold_constants.REWRITE.run(model, profile)
    return bool(choices)


REWRITE = Preparation(
    name="one_branch", help="Run a merged decoder's prompts through its cache branch too", run=_run
)
