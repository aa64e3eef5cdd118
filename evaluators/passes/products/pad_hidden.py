"""Pads the channels between two linear layers to a multiple of eight, at no cost at run time.

`pad_channels` must copy a tensor to pad it, and again to cut it. Where nothing but an activation
stands between two layers, the first can make the spare channels and the second can read them. They
hold the activation of zero, which is finite, and meet zero weights.
"""

import numpy as np
import onnx_ir as ir

from routetune.evaluators.model import graph
from routetune.evaluators.model.tensors import Array
from routetune.evaluators.passes.affine import Linear, linear_from
from routetune.evaluators.passes.base import Pattern
from routetune.evaluators.passes.traits import Prior

_MULTIPLE = 8
_ACTIVATIONS = (
    *("Relu", "LeakyRelu", "Elu", "Selu", "Gelu", "Clip", "Sigmoid", "HardSigmoid", "HardSwish"),
    *("Tanh", "Erf", "Softplus", "Mish", "Add", "Sub", "Mul", "Div"),
)


def _dense_layer(node: ir.Node) -> Linear | None:
    linear = linear_from(node) if graph.is_op(node, "Conv", "Gemm", "MatMul") else None
    if graph.attribute(node, "group", 1) != 1 or graph.attribute(node, "transA"):
        return None
    return linear


def _is_activation(node: ir.Node, hidden: list[ir.Value]) -> bool:
    if not graph.is_op(node, *_ACTIVATIONS):
        return False
    if node.op_type == "Div" and not graph.scalar(node.inputs[1]):
        return False
    others = [value for value in node.inputs if value is not None and value not in hidden]
    return all(graph.scalar(value, hidden[0]) is not None for value in others)


def _match(node: ir.Node) -> tuple[Linear, list[ir.Value], list[Linear]] | None:
    """A layer, the values made from its output, and the layers that read those."""
    maker = _dense_layer(node)
    if maker is None or maker.channels % _MULTIPLE == 0 or maker.channels == 1:
        return None
    hidden = [maker.output]
    for value in hidden:
        for user in value.consumers():
            if user.outputs[0] not in hidden and _is_activation(user, hidden):
                hidden.append(user.outputs[0])
    readers = []
    for user in dict.fromkeys(user for value in hidden for user in value.consumers()):
        if user.outputs[0] not in hidden:
            reader = _dense_layer(user)
            if reader is None or reader.channel_axis != maker.channel_axis:
                return None
            readers.append(reader)
    if not readers or any(value.is_graph_output() for value in hidden):
        return None
    return maker, hidden, readers


def _padded(node: ir.Node, array: Array, axis: int) -> ir.Value:
    widths = [(0, -size % _MULTIPLE if i == axis else 0) for i, size in enumerate(array.shape)]
    return graph.Writer(node, "hidden").constant(np.pad(array, widths))


def _replace(match: tuple[Linear, list[ir.Value], list[Linear]]) -> None:
    maker, hidden, readers = match
    maker.node.replace_input_with(1, _padded(maker.node, maker.weight, maker.weight_axis))
    last = maker.output.producer()
    if maker.bias is not None and last is not None:
        maker.set_bias(_padded(last, maker.bias, 0))
    for reader in readers:
        weight = _padded(reader.node, reader.weight, 1 - reader.weight_axis)
        reader.node.replace_input_with(1, weight)
    for value in {maker.node.outputs[0], *hidden}:
        if value.shape is not None:
            dims = list(value.shape)
            dims[maker.channel_axis] = maker.channels + -maker.channels % _MULTIPLE
            value.shape = ir.Shape(dims)


PASS = Pattern(
    name="pad_hidden",
    help="Pad the channels between two layers to a multiple of eight",
    order=370,
    gpu=Prior.LIKELY,
    cpu=Prior.ON_REQUEST,
    match=_match,
    replace=_replace,
)
