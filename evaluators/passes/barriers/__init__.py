"""Fusion barriers: steps that change no value, and that the compiler fuses nothing across.

A barrier is a Gather of every index in order. A Gather may read any element, so the kernels of a
convolution or a product cannot take it in, and neither can a Transpose be moved past it. It is
plain ONNX, and leaves the model's inputs and outputs alone. On TensorRT-RTX 1.4, an Identity, a
pair of Casts and marking a debug tensor stop no fusion.
"""

from collections.abc import Collection

import numpy as np
import onnx_ir as ir

from routetune.evaluators.model import graph, normalize

_NORMS = ("LayerNormalization", "RMSNormalization", "GroupNormalization", "InstanceNormalization")


def family(node: ir.Node) -> str | None:
    """The kind of layer that it is, if a barrier after it would stop a common fusion."""
    if graph.is_op(node, *_NORMS):
        return "norms"
    if graph.is_op(node, "Conv", "ConvTranspose"):
        return "convolutions"
    if graph.is_op(node, "MatMul", "Gemm") and graph.constant(node.inputs[1]) is not None:
        return "products"
    return None


def fits_after(node: ir.Node) -> bool:
    """Whether other nodes read its result, and that has an axis to gather along."""
    return bool(node.outputs[0].uses()) and _axis(node.outputs[0]) is not None


def name_after(node: str | None) -> str:
    """What the barrier after the node of this name is called."""
    return f"{node}/barrier"


def put_after(node: ir.Node) -> None:
    """Make all that reads the node's result read it through a barrier."""
    result, axis = node.outputs[0], _axis(node.outputs[0])
    assert node.graph is not None and axis is not None
    uses = list(result.uses())
    indices = graph.Writer(node, "barrier").constant(np.arange(graph.sizes(result)[axis] or 0))
    barrier = ir.node("Gather", [result, indices], {"axis": axis}, name=name_after(node.name))
    copy = barrier.outputs[0]
    copy.name, copy.type, copy.shape = f"{barrier.name}_output", result.type, result.shape
    node.graph.insert_after(node, barrier)
    for user, slot in uses:
        user.replace_input_with(slot, copy)


def put_after_named(model: ir.Model, names: Collection[str]) -> None:
    """Put a barrier after each node of a standardised model that has one of these names."""
    normalize.infer_shapes(model)
    for node in list(model.graph.all_nodes()):
        if node.name in names and fits_after(node):
            put_after(node)


def _axis(value: ir.Value) -> int | None:
    """The channels come last, since they lie together in memory and are read as vectors."""
    sizes = graph.sizes(value)
    order = [0, *range(2, len(sizes)), 1] if len(sizes) > 3 else range(len(sizes))
    return next((axis for axis in order if (sizes[axis] or 0) > 1), None)
