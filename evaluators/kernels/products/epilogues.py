"""Reads what follows a product that cuBLASLt can do as it writes the result."""

from dataclasses import dataclass, replace
from typing import Self

import onnx_ir as ir

from routetune.evaluators.kernels import activations
from routetune.evaluators.kernels.regions import fixed_shape, leads_only_to
from routetune.evaluators.model import graph
from routetune.evaluators.model.graph import Value
from routetune.evaluators.model.tensors import Array

_FUSED = ("relu", "tanh_gelu")
_LONGEST_ACTIVATION = 9  # Nodes in a row, in the tanh GELU written out.


@dataclass(frozen=True)
class Epilogue:
    """A bias, and then an activation or a residual."""

    bias: Array | None
    biased: ir.Value
    result: ir.Value
    activation: str = "none"
    residual: Value = None

    def without_residual(self) -> Self:
        return replace(self, result=self.biased, residual=None)


def after(node: ir.Node, outputs: int) -> Epilogue | None:
    """None for a Gemm that adds something other than a constant vector."""
    value, given = node.outputs[0], graph.operand(node, 2)
    bias = _vector(given, outputs)
    if given is not None and bias is None:
        return None
    for first, second in graph.both_orders(add := graph.sole_user(value, "Add")):
        if add and first is value and bias is None:
            bias = _vector(second, outputs)
            value = value if bias is None else add.outputs[0]
    while (reshape := graph.sole_user(value, "Reshape")) and _width(reshape.outputs[0]) == outputs:
        value = reshape.outputs[0]
    plain = Epilogue(bias, value, value)
    return _activated(plain) or _with_residual(plain) or plain


def _vector(value: Value, size: int) -> Array | None:
    array = graph.weights(value)
    return array.ravel() if array is not None and array.size == size == _width(value) else None


def _width(value: Value) -> int | None:
    return next(reversed(fixed_shape(value)), None)


def _activated(plain: Epilogue) -> Epilogue | None:
    values = [plain.biased]
    for _ in range(_LONGEST_ACTIVATION):
        users = (user for value in values for user in value.consumers())
        nodes = dict.fromkeys(user for user in users if graph.is_op(user, *graph.ELEMENTWISE))
        for node in nodes:
            kind, source = activations.ending_in(node) or ("", None)
            if kind in _FUSED and source is plain.biased:
                is_alone = leads_only_to(plain.biased, node.outputs[0])
                return replace(plain, result=node.outputs[0], activation=kind) if is_alone else None
        values = [node.outputs[0] for node in nodes]
    return None


def _with_residual(plain: Epilogue) -> Epilogue | None:
    for own, other in graph.both_orders(add := graph.sole_user(plain.biased, "Add")):
        if add and own is plain.biased and fixed_shape(other) == fixed_shape(own):
            return replace(plain, result=add.outputs[0], residual=other)
    return None
