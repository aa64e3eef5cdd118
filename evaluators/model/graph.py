"""Small tools for matching patterns and writing their replacements."""

import math
from typing import Any

import numpy as np
import onnx_ir as ir

from routetune.evaluators.model.tensors import Array

Value = ir.Value | None

ELEMENTWISE = (
    *("Add", "Sub", "Mul", "Div", "Pow", "Sqrt", "Reciprocal", "Neg"),
    *("Erf", "Tanh", "Sigmoid", "Relu", "Gelu"),
)
STAYS_IN_FP32 = "stays_in_fp32"
"""A `Writer`'s tag for the nodes that no precision may narrow."""
RESHAPES = "Reshape", "Flatten", "Squeeze", "Unsqueeze"


def is_op(node: ir.Node | None, *op_types: str) -> bool:
    """Whether the node is one of these standard operators."""
    return node is not None and node.domain == "" and node.op_type in op_types


def producer(value: Value, *op_types: str) -> ir.Node | None:
    """The node that makes the value, if it is one of these operators."""
    node = value.producer() if value is not None else None
    return node if is_op(node, *op_types) else None


def sole_producer(value: Value, *op_types: str) -> ir.Node | None:
    """The producer of a value that has just one use, so that replacing that use frees it."""
    return producer(value, *op_types) if value is not None and is_private(value) else None


def source(value: Value, *op_types: str) -> Value:
    """The first operand of the value's producer, if that is one of these operators."""
    node = producer(value, *op_types)
    return node.inputs[0] if node else None


def past(value: Value, *op_types: str) -> Value:
    """Its `source`, or else the value itself: for a step that may or may not be there."""
    return source(value, *op_types) or value


def before_transpose(value: Value, *perm: int) -> Value:
    """What the value was made from, if that was by just this Transpose."""
    node = producer(value, "Transpose")
    return node.inputs[0] if node and permutation(node) == list(perm) else None


def is_used(value: ir.Value) -> bool:
    """Whether a node reads it, or its graph gives it."""
    return bool(value.uses()) or value.is_graph_output()


def is_private(value: ir.Value, uses: int = 1) -> bool:
    """Whether the value has just so many uses, and is no output of its graph."""
    return len(value.uses()) == uses and not value.is_graph_output()


def sole_user(value: ir.Value, *op_types: str) -> ir.Node | None:
    """The one node that reads the value, if it is one of these operators."""
    user = value.consumers()[0] if is_private(value) else None
    return user if is_op(user, *op_types) else None


def operand(node: ir.Node, index: int) -> Value:
    """The node's input at this index, or None if it was left out."""
    return node.inputs[index] if index < len(node.inputs) else None


def both_orders(node: ir.Node | None) -> list[tuple[Value, Value]]:
    """The operands of a commutative node, each way round. Nothing for no node."""
    if node is None or len(node.inputs) != 2:
        return []
    return [(node.inputs[0], node.inputs[1]), (node.inputs[1], node.inputs[0])]


def attribute(node: ir.Node, name: str, default: Any = None) -> Any:
    """The value of the node's attribute, or else the default."""
    found = node.attributes.get(name)
    return default if found is None else found.value


def permutation(transpose: ir.Node) -> list[int]:
    """A Transpose's `perm`. Empty if it gives none."""
    return list(attribute(transpose, "perm", ()))


def constant(value: Value) -> Array | None:
    """The value as an array, if it is a constant."""
    tensor = None if value is None else ir.convenience.get_const_tensor(value)
    return None if tensor is None else tensor.numpy()


def weights(value: Value) -> Array | None:
    """A constant of a float type that NumPy computes in."""
    array = constant(value)
    return array if array is not None and array.dtype.kind == "f" else None


def scalar(value: Value, beside: Value = None) -> float | None:
    """A constant of one element that does not add dimensions to `beside`."""
    tensor = None if value is None else ir.convenience.get_const_tensor(value)
    if tensor is None or tensor.size != 1 or tensor.dtype == ir.DataType.STRING:
        return None
    if beside is not None and len(tensor.shape) > (rank(beside) or 0):
        return None
    return float(tensor.numpy().item())


def is_scalar(value: Value, expected: float, beside: Value = None) -> bool:
    """The tolerance is the rounding of the constant's own type."""
    found = scalar(value, beside)
    tolerance = 1e-3 if value is not None and value.dtype == ir.DataType.FLOAT16 else 1e-6
    return found is not None and math.isclose(found, expected, rel_tol=tolerance)


def rank(value: Value) -> int | None:
    """The number of dimensions, if it is known."""
    return None if value is None or value.shape is None else len(value.shape)


def sizes(value: Value) -> list[int | None]:
    """Each dimension, or None where it is open. Empty if even the rank is unknown."""
    shape = () if value is None or value.shape is None else value.shape
    return [dim if isinstance(dim, int) else None for dim in shape]


def fixed_shape(value: Value) -> list[int]:
    """Empty unless every size is known, and none is zero."""
    shape = sizes(value)
    return [size for size in shape if size] if all(shape) else []


def channels(value: Value) -> int | None:
    """The size of an image's second axis, if it is known."""
    shape = sizes(value)
    return shape[1] if len(shape) > 1 else None


def reduced_axes(node: ir.Node) -> list[int] | None:
    """The axes of a reduction that keeps its dimensions, sorted and counted from the end."""
    as_input = constant(operand(node, 1))
    axes = attribute(node, "axes") if as_input is None else as_input.tolist()
    dimensions = rank(node.inputs[0])
    if not axes or not attribute(node, "keepdims", 1) or (max(axes) >= 0 and not dimensions):
        return None
    return sorted(axis if axis < 0 else axis - (dimensions or 0) for axis in axes)


def is_last_axis_norm(norm: ir.Node) -> bool:
    """Whether a LayerNormalization spans the last axis alone, and gives no statistics."""
    last = (rank(norm.inputs[0]) or 0) - 1
    return attribute(norm, "axis", -1) in (-1, last) and not any(map(is_used, norm.outputs[1:]))


def resize_keeps_axis(resize: ir.Node, axis: int) -> bool:
    """Whether a Resize treats each index of this axis alone, and fills in no constant."""
    crops = attribute(resize, "coordinate_transformation_mode") == "tf_crop_and_resize"
    stretches = attribute(resize, "keep_aspect_ratio_policy", "stretch") == "stretch"
    if crops or not stretches or "axes" in resize.attributes:
        return False
    if sizes(resize.inputs[0])[axis : axis + 1] != sizes(resize.outputs[0])[axis : axis + 1]:
        return False
    scales = constant(operand(resize, 2))
    is_given_sizes = operand(resize, 3) is not None
    return is_given_sizes or (scales is not None and bool(scales[axis] == 1))


class Writer:
    """Adds nodes before an anchor, named after it: names are part of an engine's bytes."""

    def __init__(self, anchor: ir.Node, tag: str, constants_in: ir.Graph | None = None) -> None:
        """A loop's body keeps its constants in the graph around it."""
        assert anchor.graph is not None
        self.anchor, self.graph = anchor, anchor.graph
        self._constants_in = self.graph if constants_in is None else constants_in
        self._prefix = f"{anchor.name}/{tag}"
        self._count = 0

    def op(self, op_type: str, *inputs: Value, **attributes: Any) -> ir.Value:
        name = self._name(op_type)
        node = ir.node(op_type, inputs, attributes, name=name)
        node.outputs[0].name = f"{name}_output"
        self.graph.insert_before(self.anchor, node)
        return node.outputs[0]

    def ops(self, outputs: int, op_type: str, *inputs: Value, **attributes: Any) -> list[ir.Value]:
        """Add a node that has several outputs."""
        name = self._name(op_type)
        node = ir.node(op_type, inputs, attributes, num_outputs=outputs, name=name)
        for number, value in enumerate(node.outputs):
            value.name = f"{name}_output_{number}"
        self.graph.insert_before(self.anchor, node)
        return list(node.outputs)

    def constant(self, array: Any, dtype: Any = None) -> ir.Value:
        tensor = ir.Tensor(np.asarray(array, dtype, order="C"))
        value = ir.val(self._name("const"), tensor.dtype, tensor.shape, const_value=tensor)
        self._constants_in.register_initializer(value)
        return value

    def integers(self, *numbers: int) -> ir.Value:
        return self.constant(numbers, np.int64)

    def plus(self, value: Value, addend: Value | Array) -> ir.Value:
        """The sum, or the value itself if there is no addend."""
        assert value is not None
        if addend is None:
            return value
        term = addend if isinstance(addend, ir.Value) else self.constant(addend)
        return self.op("Add", value, term)

    def reshape(self, value: Value, *shape: int) -> ir.Value:
        return self.op("Reshape", value, self.integers(*shape))

    def transpose(self, value: Value, *perm: int) -> ir.Value:
        return self.op("Transpose", value, perm=list(perm))

    def slice(self, value: Value, axis: int, start: int, end: int) -> ir.Value:
        return self.op("Slice", value, *map(self.integers, (start, end, axis)))

    def replace(self, old: ir.Value, new: ir.Value) -> None:
        """Hand the old value's uses to one that this writer made, and drop what is left unused."""
        new.type, new.shape = old.type, old.shape
        if old.is_graph_output():
            old.name, new.name = f"{self._prefix}/replaced{old.index() or ''}", old.name
        old.replace_all_uses_with(new, replace_graph_outputs=True)
        discard(old.producer())

    def _name(self, kind: str) -> str:
        self._count += 1
        while (name := f"{self._prefix}/{kind}_{self._count}") in self.graph.initializers:
            self._count += 1
        return name


def discard(node: ir.Node | None) -> None:
    """Remove a node that nothing uses, and then whatever only it used."""
    waiting = [node]
    while waiting:
        node = waiting.pop()
        if node is None or node.graph is None:
            continue
        if not any(map(is_used, node.outputs)):
            waiting += node.predecessors()
            node.graph.remove(node, safe=True)


def bypass(old: ir.Value, new: ir.Value) -> None:
    """Hand a value's uses to another that is already in the graph."""
    node = old.producer()
    assert node is not None
    if old.is_graph_output():
        writer = Writer(node, "bypass")
        writer.replace(old, writer.op("Identity", new))
    else:
        old.replace_all_uses_with(new)
        discard(node)
