"""Rearranges tokens before their layer norm, not after it, as when they are dealt into windows.

The compiler fuses the moves before a norm into its kernel. With moves after it, the norm takes
two. A norm treats each token alone, so it does not matter where the tokens are.
"""

import onnx_ir as ir

from routetune.evaluators.model import graph
from routetune.evaluators.passes.base import Pattern
from routetune.evaluators.passes.traits import Prior

_MOVES = ("Reshape", "Transpose", "Slice", "Concat")


def _match(node: ir.Node) -> tuple[ir.Node, ir.Node] | None:
    """A norm, and the last of the nodes that move its tokens, whose result alone is read."""
    if not graph.is_op(node, "LayerNormalization") or not graph.is_last_axis_norm(node):
        return None
    if any(each is not None and graph.rank(each) != 1 for each in node.inputs[1:]):
        return None
    moves: list[ir.Node] = []
    values = [node.outputs[0]]
    for value in values:  # It grows as this runs.
        for user in value.consumers():
            if user not in moves and user.graph is node.graph and _moves_tokens(user, values):
                moves.append(user)
                values.append(user.outputs[0])
    read = [v for v in values if v.is_graph_output() or not set(v.consumers()) <= set(moves)]
    reorders = any(graph.is_op(each, "Transpose", "Concat") for each in moves)
    return (node, moves[-1]) if reorders and read == values[-1:] else None


def _moves_tokens(node: ir.Node, tokens: list[ir.Value]) -> bool:
    """Whether it takes whole tokens from these values alone, and keeps their channels last."""
    if not graph.is_op(node, *_MOVES):
        return False
    sources = node.inputs if node.op_type == "Concat" else node.inputs[:1]
    before, after = graph.sizes(sources[0]), graph.sizes(node.outputs[0])
    if not set(sources) <= set(tokens) or not before or before[-1] is None:
        return False
    last = len(before) - 1
    if node.op_type == "Transpose":
        return graph.permutation(node)[-1:] == [last]
    if node.op_type == "Slice":
        axes = graph.constant(graph.operand(node, 3))
        return axes is not None and not {last, -1} & set(axes.tolist())
    return after[-1:] == before[-1:]


def _replace(match: tuple[ir.Node, ir.Node]) -> None:
    norm, last = match
    for user, slot in list(norm.outputs[0].uses()):
        user.replace_input_with(slot, norm.inputs[0])
    writer = graph.Writer(last, "late_norm")
    tokens = writer.op(last.op_type, *last.inputs, **last.attributes)
    attributes = {name: value for name, value in norm.attributes.items() if name != "axis"}
    result = writer.op("LayerNormalization", tokens, *norm.inputs[1:], **attributes)
    writer.replace(last.outputs[0], result)


PASS = Pattern(
    name="late_norm",
    help="Rearrange tokens before their layer norm, not after it",
    order=320,
    gpu=Prior.LIKELY,
    cpu=Prior.ON_REQUEST,
    match=_match,
    replace=_replace,
    needs_sizes=True,
)
