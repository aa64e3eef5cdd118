"""Computes Q, K and V in one MatMul, and moves all their heads into place in one Transpose.

Each output column depends on its own column of weights alone, so columns can be set side by side.
They are parted only after the Transpose: TensorRT takes a MatMul apart again if slices follow it.
A model that has the wide product already, followed by a Split, gets the single Transpose.
"""

from dataclasses import dataclass

import onnx_ir as ir

from routetune.evaluators.model import graph, symbols
from routetune.evaluators.passes.affine import Linear, linear_from, side_by_side
from routetune.evaluators.passes.base import Pattern
from routetune.evaluators.passes.traits import Prior


@dataclass(frozen=True)
class _Match:
    """The projections of one input that are each cut into heads."""

    anchor: ir.Node
    layers: list[Linear]
    """Empty if the anchor is a Split."""
    heads: list[ir.Value]
    """Each part, as [batch, tokens, heads, depth]."""


def _match(node: ir.Node) -> _Match | None:
    source = node.inputs[0] if graph.is_op(node, "MatMul", "Split") else None
    if source is None or graph.rank(source) != 3 or node.graph is None:
        return None
    if node.op_type == "Split":
        layers, parts = [], list(node.outputs) if graph.attribute(node, "axis") in (2, -1) else []
    else:
        users = {user for user, slot in source.uses() if slot == 0 and user.op_type == "MatMul"}
        found = (linear_from(each) for each in node.graph if each in users)
        layers = [layer for layer in found if layer and _as_heads(layer.output)]
        parts = [layer.output for layer in layers]
    heads = [each for part in parts if (each := _as_heads(part))]
    if len(heads) < max(2, len(parts)) or len({tuple(symbols.sizes(each)) for each in heads}) > 1:
        return None
    return _Match(layers[0].node if layers else node, layers, heads)


def _as_heads(part: ir.Value) -> ir.Value | None:
    """The output of a Reshape that only splits the last axis in two."""
    users = [user for user in part.consumers() if user.op_type != "Shape"]  # For that Reshape.
    heads = users[0].outputs[0] if len(users) == 1 and graph.is_op(users[0], "Reshape") else None
    before, after = symbols.sizes(part), symbols.sizes(heads)
    if len(after) != 4 or None in after[2:] or after[:2] != before[:2] or part.is_graph_output():
        return None
    keeps_tokens = symbols.same(symbols.dims(heads)[1:2], symbols.dims(part)[1:2])
    return heads if keeps_tokens else None


def _along_the_heads(writer: graph.Writer, wide: graph.Value, match: _Match) -> list[ir.Value]:
    """Each part, as [batch, heads, tokens, depth]. TensorRT copies all three in one kernel."""
    tokens, count, depth = (size or 0 for size in symbols.sizes(match.heads[0])[1:])
    # A zero copies the input's dimension.
    packed = writer.reshape(wide, -1 if tokens else 0, tokens, len(match.heads) * count, depth)
    packed = writer.transpose(packed, 0, 2, 1, 3)
    return [writer.slice(packed, 1, n * count, (n + 1) * count) for n in range(len(match.heads))]


def _replace(match: _Match) -> None:
    writer, layers = graph.Writer(match.anchor, "packed"), match.layers
    wide = match.anchor.inputs[0]
    if layers:
        wide = layers[0].rebuilt(writer, wide, *side_by_side(layers, axis=1))
    parts = _along_the_heads(writer, wide, match)
    # These cancel the Transposes that follow.
    for old, new in zip(match.heads, [writer.transpose(p, 0, 2, 1, 3) for p in parts], strict=True):
        writer.replace(old, new)


PASS = Pattern(
    name="pack_qkv",
    help="Compute Q, K and V in one MatMul and one Transpose",
    order=240,
    gpu=Prior.POSSIBLE,
    cpu=Prior.POSSIBLE,
    match=_match,
    replace=_replace,
    needs_sizes=True,
    needs_symbols=True,
)
