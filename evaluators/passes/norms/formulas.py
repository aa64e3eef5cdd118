"""What the decomposed forms of LayerNorm and RMSNorm share."""

from dataclasses import dataclass

import numpy as np
import onnx_ir as ir

from routetune.evaluators.model import graph
from routetune.evaluators.model.graph import Value, both_orders, producer
from routetune.evaluators.model.tensors import Array


@dataclass(frozen=True)
class Normalized:
    """A node that gives source / sqrt(mean(source²) + epsilon), over adjacent axes."""

    node: ir.Node
    source: ir.Value
    axes: list[int]
    """Counted from the end."""
    epsilon: float

    @property
    def is_trailing(self) -> bool:
        return self.axes == list(range(-len(self.axes), 0))


def normalized_by(node: ir.Node) -> Normalized | None:
    """Read the division by a root mean square that this node does, if it does one."""
    if graph.is_op(node, "Div"):
        candidates = [(node.inputs[0], node.inputs[1])]
    else:
        pairs = both_orders(node if graph.is_op(node, "Mul") else None)
        candidates = [(source, _inverted(inverse)) for source, inverse in pairs]
    for source, divisor in candidates:
        for variance, addend in both_orders(producer(graph.source(divisor, "Sqrt"), "Add")):
            mean, epsilon = producer(variance, "ReduceMean"), graph.scalar(addend, source)
            if source is None or mean is None or epsilon is None:
                continue
            if (axes := graph.reduced_axes(mean)) and _is_square(mean.inputs[0], source):
                return Normalized(node, source, axes, epsilon)
    return None


def following(
    value: ir.Value, op_type: str, shape: list[int], axis: int
) -> tuple[ir.Value, Array] | None:
    """The output and constant of a following Mul or Add that spans just the normalised axes."""
    user = graph.sole_user(value, op_type)
    spanned = [*shape, *[1] * (-axis - len(shape))]
    for first, second in both_orders(user):
        array = graph.weights(second)
        fits = array is not None and array.ndim <= (graph.rank(value) or len(spanned))
        if user and first is value and array is not None and fits:
            padded = [1] * (array.ndim - len(spanned)) + spanned
            return (user.outputs[0], array.reshape(shape)) if list(array.shape) == padded else None
    return None


def normalized_shape(norm: Normalized, source: ir.Value) -> list[int] | None:
    """From the source or, where its sizes are open, from the gain that follows."""
    known = graph.sizes(source)
    shape = [known[axis] for axis in norm.axes] if known else [None]
    if None not in shape:
        return [size for size in shape if size is not None]
    gains = [graph.weights(b) for _, b in both_orders(graph.sole_user(norm.node.outputs[0], "Mul"))]
    gain = next((array for array in gains if array is not None), np.ones(1))
    return list(gain.shape) if norm.axes == [-1] and gain.ndim == 1 and gain.size > 1 else None


def _inverted(value: Value) -> Value:
    quotient = producer(value, "Div")
    if quotient and graph.is_scalar(quotient.inputs[0], 1, quotient.inputs[1]):
        return quotient.inputs[1]
    return graph.source(value, "Reciprocal")


def _is_square(value: Value, source: ir.Value) -> bool:
    def same(other: Value) -> bool:
        # PyTorch code often writes x - mean twice.
        first, second = producer(other, "Sub"), producer(source, "Sub")
        return other is source or bool(first and second and first.inputs == second.inputs)

    if power := producer(value, "Pow"):
        return same(power.inputs[0]) and graph.scalar(power.inputs[1]) == 2
    product = producer(value, "Mul")
    return product is not None and all(map(same, product.inputs))
