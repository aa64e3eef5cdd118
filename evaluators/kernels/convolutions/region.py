"""Matches a convolution or a transposed one, in one to three dimensions, with even padding.

cuDNN's tensor cores want the channels last. The plans on each side transpose to and from that,
and the one after adds the bias, as part of whatever else they do.
"""

from dataclasses import replace
from functools import partial

import numpy as np
import onnx_ir as ir

from routetune.evaluators.kernels.base import LIBRARY_SCRATCH_BYTES
from routetune.evaluators.kernels.convolutions.call import Convolution
from routetune.evaluators.kernels.lowering import Lowering
from routetune.evaluators.kernels.regions import Kernel, Region, fixed_shape
from routetune.evaluators.kernels.views import View
from routetune.evaluators.model import graph
from routetune.evaluators.model.graph import attribute
from routetune.evaluators.passes.traits import Prior


def _match_any(node: ir.Node) -> Region | None:
    if not graph.is_op(node, "Conv", "ConvTranspose") or not fixed_shape(node.outputs[0]):
        return None
    weight, bias = graph.weights(node.inputs[1]), graph.operand(node, 2)
    if weight is None or weight.ndim > 5 or (bias is not None and graph.weights(bias) is None):
        return None
    pads, axes = attribute(node, "pads", ()), weight.ndim - 2
    is_implicit = attribute(node, "auto_pad", "NOTSET") != "NOTSET"
    if is_implicit or "output_shape" in node.attributes or pads[:axes] != pads[axes:]:
        return None
    return Region(node, node.inputs[:1], node.outputs[0], partial(_lower, node))


def _is_slow_in_tensorrt(node: ir.Node) -> bool:
    """It has no tensor-core kernel for these."""
    shape = graph.sizes(graph.operand(node, 1))
    is_depthwise = shape[1:2] == [1] and attribute(node, "group", 1) > 1
    return node.op_type == "ConvTranspose" or (is_depthwise and len(shape) == 3)


def memory_order(rank: int) -> tuple[int, ...]:
    """Of the axes of a convolution's tensors. benchmarks/kernel_regions.py times both."""
    return 0, *range(2, rank), 1


def _lower(node: ir.Node, lowering: Lowering) -> Convolution:
    source, weight = node.inputs[0], graph.weights(node.inputs[1])
    assert source is not None and weight is not None
    axes = weight.ndim - 2
    order = memory_order(weight.ndim)
    back = np.argsort(order).tolist()
    x = lowering.operand(lowering.transposed(source, *order))
    whole = lowering.result(node.outputs[0])
    result = ir.val(f"{whole.buffer}/by_cudnn", source.dtype, whole.transposed(*order).shape)
    out = lowering.result(result)
    _hand_over(node, result, back)

    def geometry(name: str, default: int) -> tuple[int, ...]:
        given = attribute(node, name, [default] * axes)[:axes]
        return (default, *given) if axes == 1 else tuple(given)

    return Convolution(
        x=_as_image(x.transposed(*back)),
        weight=_as_image(lowering.constant(weight.transpose(order)).transposed(*back)),
        is_transposed=node.op_type == "ConvTranspose",
        padding=geometry("pads", 0),
        stride=geometry("strides", 1),
        dilation=geometry("dilations", 1),
        out=_as_image(out.transposed(*back)),
        scratch=lowering.temporary("uint8", LIBRARY_SCRATCH_BYTES + 2 * (x.size + out.size)),
    )


def _as_image(view: View) -> View:
    """cuDNN has no convolution in one dimension, so that gets an image of one row."""
    if len(view.shape) > 3:
        return view
    (batch, channels, width), (*outer, stride) = view.shape, view.strides
    return replace(
        view, shape=(batch, channels, 1, width), strides=(*outer, width * stride, stride)
    )


def _hand_over(node: ir.Node, result: ir.Value, back: list[int]) -> None:
    """Give the node's readers the kernel's result, in ONNX's order and with the bias."""
    writer, old, bias = graph.Writer(node, "kernel"), node.outputs[0], graph.operand(node, 2)
    # It stands for the call, and is never built.
    writer.graph.insert_before(node, ir.node("Identity", node.inputs[:1], outputs=[result]))
    name, new = old.name, writer.transpose(result, *back)
    if bias is not None:
        new.type, new.shape = old.type, old.shape
        new = writer.plus(new, writer.reshape(bias, -1, *[1] * (len(back) - 2)))
    writer.replace(old, new)
    new.name = name  # An earlier call may read it.


SLOW_ONES = Kernel(
    name="cudnn_convolutions",
    help="Run transposed convolutions, and depthwise ones in one dimension, by cuDNN",
    gpu=Prior.LIKELY,
    library="cuDNN",
    match=lambda node: _match_any(node) if _is_slow_in_tensorrt(node) else None,
)
THE_REST = Kernel(
    name="cudnn_other_convolutions",
    help="Run the other convolutions by cuDNN",
    gpu=Prior.POSSIBLE,
    library="cuDNN",
    match=lambda node: None if _is_slow_in_tensorrt(node) else _match_any(node),
)
