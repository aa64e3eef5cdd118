"""Reads what follows a product or a convolution that its kernel can do as it writes the result."""

from collections.abc import Collection
from dataclasses import dataclass, replace
from typing import Any

import onnx_ir as ir

from routetune.evaluators.kernels import activations, aliases, layouts
from routetune.evaluators.kernels.layouts import Order
from routetune.evaluators.kernels.lowering import Lowering
from routetune.evaluators.model import graph
from routetune.evaluators.model.graph import Value, fixed_shape
from routetune.evaluators.model.tensors import Array
from routetune.evaluators.passes.affine import per_channel
from routetune.evaluators.passes.convolution.layers import Convolution

_MOVES = "Reshape", "Transpose"


@dataclass(frozen=True)
class Epilogue:
    """A residual, and then an activation. Either may be missing."""

    result: ir.Value
    order: Order
    """That of the result, as the kernel writes it."""
    residual: Value = None
    activation: str = "none"
    without_residual: "Epilogue | None" = None


def after(value: ir.Value, order: Order, fused: Collection[str] | None = None) -> Epilogue:
    """The longest. `fused` names the activations that the kernel has, unless it has all."""
    plain = Epilogue(value, order)
    here: Epilogue | None = plain
    while here is not None:
        summed = _with_residual(here, plain)
        if found := _activated(summed or here, fused) or summed:
            return found
        here = _moved(here)
    return plain


def of_convolution(
    conv: Convolution, fused: Collection[str] | None = None
) -> tuple[Array | None, Epilogue]:
    """Its bias, with any constant that is then added to each channel, and what follows that."""
    value, bias = conv.node.outputs[0], graph.weights(conv.bias)
    for own, other in graph.both_orders(add := graph.sole_user(value, "Add")):
        array = graph.weights(other) if own is value else None
        if add and array is not None and array.ndim <= conv.weight.ndim:
            shift = per_channel(array, len(conv.weight), 1 - conv.weight.ndim)
            if shift is not None:
                value, bias = add.outputs[0], shift if bias is None else bias + shift
    return bias, after(value, layouts.channels_last(value), fused)


def lower(epilogue: Epilogue, lowering: Lowering, source: Value) -> dict[str, Any]:
    """The call's `residual`, `activation` and `out`. The two tensors are dense. Ask last."""
    if (plain := epilogue.without_residual) and _is_for_another(epilogue, plain.result, lowering):
        epilogue = plain
    residual, order = epilogue.residual, epilogue.order
    at = plain.result.producer() if plain else None  # So that a later kernel can add to it in turn.
    return {
        "residual": residual and layouts.operand(lowering, residual, order),
        "activation": epilogue.activation,
        "out": layouts.result(lowering, epilogue.result, order, [source, residual], at),
    }


def _is_for_another(epilogue: Epilogue, own: ir.Value, lowering: Lowering) -> bool:
    """Where two kernels' results are added, one takes the Add.

    In another order than the graph's it is the later, which knows how the first was stored.
    """
    if layouts.view_of(epilogue.result, epilogue.order).is_dense:
        return lowering.is_made(epilogue.result)
    node, other = own.producer(), epilogue.residual and epilogue.residual.producer()
    assert node is not None and node.graph is not None
    return next(each for each in node.graph if each in (node, other)) is node and other is not None


def _activated(epilogue: Epilogue, fused: Collection[str] | None) -> Epilogue | None:
    found = activations.following(epilogue.result)
    if found is None or (fused is not None and found[0] not in fused):
        return None
    return replace(epilogue, activation=found[0], result=found[1])


def _with_residual(here: Epilogue, plain: Epilogue) -> Epilogue | None:
    for own, other in graph.both_orders(add := graph.sole_user(here.result, "Add")):
        if add and own is here.result and fixed_shape(other) == fixed_shape(own):
            return replace(here, result=add.outputs[0], residual=other, without_residual=plain)
    return None


def _moved(here: Epilogue) -> Epilogue | None:
    """Past a node that only renames the axes of what lies in memory."""
    node = graph.sole_user(here.result, *_MOVES)
    if node is None or not fixed_shape(node.outputs[0]):
        return None
    view = aliases.aliased(layouts.view_of(here.result, here.order), node.outputs[0])
    if view is None:
        return None
    axes = layouts.plain(node.outputs[0])
    order = axes if view.is_dense else tuple(sorted(axes, key=lambda axis: -view.strides[axis]))
    return Epilogue(node.outputs[0], order)
