"""Keeps ONNX Runtime from joining a residual sum and its norm as SkipLayerNormalization.

On some CPUs that one operator takes twice as long as the two that it replaces. Sum computes what
Add does, and the fusion knows only Add, so the engine stays so however it is opened.
"""

import onnx_ir as ir

from routetune.evaluators.model import graph
from routetune.evaluators.passes.base import Pattern
from routetune.evaluators.passes.traits import Prior


def _match(node: ir.Node) -> ir.Node | None:
    if not graph.is_op(node, "Add") or node.outputs[0].dtype != ir.DataType.FLOAT:
        return None
    if any(graph.constant(value) is not None for value in node.inputs):
        return None
    readers = {user.op_type for user in node.outputs[0].consumers()}
    return node if "LayerNormalization" in readers or readers >= {"ReduceMean", "Sub"} else None


def _replace(node: ir.Node) -> None:
    node.op_type = "Sum"


PASS = Pattern(
    name="unfused_norms",
    help="Keep a residual sum and its LayerNorm as two operators",
    order=630,
    gpu=Prior.NEVER,
    cpu=Prior.LIKELY,
    match=_match,
    replace=_replace,
)
