"""Lets a call read and write a value with its axes in another order, such as the channels last.

Each side is a Transpose in the graph. Between two calls the pair cancels, and is never built.
"""

from collections.abc import Sequence

import numpy as np
import onnx_ir as ir

from routetune.evaluators.kernels.lowering import Lowering
from routetune.evaluators.kernels.views import FP16, View
from routetune.evaluators.model import graph
from routetune.evaluators.model.graph import Value, fixed_shape

Order = tuple[int, ...]
"""A value's axes as they lie in memory, from the outermost."""


def plain(value: Value) -> Order:
    return tuple(range(graph.rank(value) or 0))


def channels_last(value: Value) -> Order:
    return 0, *plain(value)[2:], 1


def inverse(order: Order) -> list[int]:
    return [int(axis) for axis in np.argsort(order)]


def view_of(value: ir.Value, order: Order) -> View:
    """The value, were it stored in this order."""
    shape = fixed_shape(value)
    stored = View.dense(str(value.name), FP16, [shape[axis] for axis in order])
    return stored.transposed(*inverse(order))


def operand(lowering: Lowering, value: ir.Value, order: Order) -> View:
    """The value with its axes put in this order, dense."""
    if view_of(value, order).is_dense:
        return lowering.operand(value).transposed(*order)
    return lowering.operand(lowering.transposed(value, *order))


def result(
    lowering: Lowering,
    value: ir.Value,
    order: Order,
    sources: Sequence[Value],
    at: ir.Node | None = None,
) -> View:
    """The same of what a call writes from these sources. Ask last, since this edits the graph.

    The value then comes before the node `at`, if that is earlier than its own.
    """
    whole, node = lowering.result(value).transposed(*order), at or value.producer()
    if whole.is_dense:
        return whole
    assert node is not None
    writer, name = graph.Writer(node, "kernel"), value.name
    stored = ir.val(f"{name}/stored", value.dtype, whole.shape)
    stand_in = ir.node("Call", [each for each in sources if each is not None], outputs=[stored])
    writer.graph.insert_before(node, stand_in)
    moved = writer.transpose(stored, *inverse(order))
    writer.replace(value, moved)
    moved.name = name  # An earlier call may read it.
    return lowering.result(stored)
