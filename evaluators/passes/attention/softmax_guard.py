"""Drops Where(IsNaN(p), 0, p) after a Softmax, which keeps attention from being fused.

PyTorch's exporters add it for rows in which every key is masked with minus infinity.
Approximate: other rows are unchanged, but such a row now attends evenly in place of not at all.
The mask's infinity becomes the lowest finite value, so that the row cannot turn into NaN.
"""

import math

import numpy as np
import onnx_ir as ir
from numpy.typing import DTypeLike

from routetune.evaluators.model import graph
from routetune.evaluators.passes.base import Pattern
from routetune.evaluators.passes.traits import Prior


def guarded_softmax(node: ir.Node | None) -> ir.Node | None:
    """The Softmax whose NaNs this node turns into zeros, if that is what it does."""
    if node is None or not graph.is_op(node, "Where"):
        return None
    condition, fill, source = node.inputs
    test = graph.producer(condition, "IsNaN")
    if test is None or test.inputs[0] is not source or graph.scalar(fill, source) != 0:
        return None
    return graph.producer(source, "Softmax")


def zero_where_nan(writer: graph.Writer, result: ir.Value, dtype: DTypeLike) -> ir.Value:
    """The guard, for the result of attention: a fully masked row gives zeros, as it did."""
    return writer.op("Where", writer.op("IsNaN", result), writer.constant(0, dtype), result)


def _match(node: ir.Node) -> tuple[ir.Node, list[ir.Node]] | None:
    """Match only where the mask is chosen between constants, so that all its values are known."""
    softmax = guarded_softmax(node)
    add = graph.producer(softmax.inputs[0], "Add") if softmax else None
    masks = [mask for a, _ in graph.both_orders(add) if (mask := graph.producer(a, "Where"))]
    known = [m for m in masks if all(graph.weights(v) is not None for v in m.inputs[1:])]
    return (node, known) if known else None


def _replace(match: tuple[ir.Node, list[ir.Node]]) -> None:
    node, masks = match
    for mask in masks:
        for slot in (1, 2):
            fill = np.asarray(graph.weights(mask.inputs[slot]))
            if (fill == -math.inf).any():
                finite = np.maximum(fill, np.finfo(fill.dtype).min)
                mask.replace_input_with(slot, graph.Writer(mask, "finite").constant(finite))
    assert node.inputs[2] is not None
    graph.bypass(node.outputs[0], node.inputs[2])


PASS = Pattern(
    name="softmax_guard",
    help="Drop the check for fully masked rows after Softmax",
    exact=False,
    order=120,
    gpu=Prior.LIKELY,
    cpu=Prior.POSSIBLE,
    match=_match,
    replace=_replace,
)
