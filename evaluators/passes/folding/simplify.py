"""Removes the steps that exporters and other rewrites leave behind, which change no value."""

import math

import onnx_ir as ir

from routetune.evaluators.model import graph
from routetune.evaluators.model.graph import Writer, attribute, constant, operand, sizes


def simplify(model: ir.Model) -> None:
    """Merge neighbouring Transposes and Reshapes, and drop steps that return their input."""
    for node in list(model.graph.all_nodes()):
        if node.graph is None or node.domain or not node.inputs:
            continue
        _merge_transposes(node)
        _merge_reshapes(node)
        if node.graph is not None and (source := _unchanged_input(node)) is not None:
            graph.bypass(node.outputs[0], source)


def _unchanged_input(node: ir.Node) -> ir.Value | None:
    if node.op_type == "Mul":
        return next((a for a, b in graph.both_orders(node) if graph.scalar(b, a) == 1), None)
    source, shape = node.inputs[0], sizes(node.outputs[0])
    same_shape = bool(shape) and None not in shape and shape == sizes(source)
    if node.op_type == "Transpose":
        perm = attribute(node, "perm")
        unchanged = perm is not None and list(perm) == sorted(perm)
    elif node.op_type == "Pad":
        pads = constant(operand(node, 1))
        unchanged = pads is not None and not pads.any()
    elif node.op_type == "Slice":
        steps = constant(operand(node, 4))
        unchanged = same_shape and (
            operand(node, 4) is None or (steps is not None and min(steps) > 0)
        )
    else:
        unchanged = node.op_type == "Reshape" and same_shape
    return source if unchanged else None


def _merge_transposes(node: ir.Node) -> None:
    inner = graph.producer(node.inputs[0], "Transpose") if node.op_type == "Transpose" else None
    if inner and (first := attribute(inner, "perm")) and (second := attribute(node, "perm")):
        node.attributes["perm"] = ir.AttrInt64s("perm", [first[axis] for axis in second])
        node.replace_input_with(0, inner.inputs[0])


def _merge_reshapes(node: ir.Node) -> None:
    target = constant(operand(node, 1)) if node.op_type == "Reshape" else None
    if target is None or not target.all():  # A zero copies a dimension of the input.
        return
    if earlier := graph.source(node.inputs[0], "Reshape"):
        node.replace_input_with(0, earlier)
    # The newer PyTorch exporter swaps K's last two axes as Reshape, Transpose, Reshape.
    inner = graph.producer(graph.before_transpose(node.inputs[0], 0, 2, 1), "Reshape")
    if inner is None:
        return
    shape = [size for size in sizes(inner.inputs[0]) if size]
    if len(shape) == graph.rank(inner.inputs[0]) == 4:
        flat, swapped = [math.prod(shape[:2]), *shape[2:]], [*shape[:2], shape[3], shape[2]]
        if sizes(inner.outputs[0]) == flat and sizes(node.outputs[0]) == swapped:
            writer = Writer(node, "swap")
            writer.replace(node.outputs[0], writer.transpose(inner.inputs[0], 0, 1, 3, 2))
