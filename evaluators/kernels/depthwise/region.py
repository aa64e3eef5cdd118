"""Matches a depthwise convolution in one or two dimensions, with what follows it.

It also takes an activation before it, which the kernel that made its input had to leave.
"""

import math
from dataclasses import replace
from functools import partial

import onnx_ir as ir

from routetune.evaluators.kernels import activations, epilogues, layouts
from routetune.evaluators.kernels.base import MOST_ELEMENTS, PER_THREAD
from routetune.evaluators.kernels.depthwise.call import Depthwise
from routetune.evaluators.kernels.epilogues import Epilogue
from routetune.evaluators.kernels.lowering import Lowering
from routetune.evaluators.kernels.regions import Kernel, Region, leads_only_to
from routetune.evaluators.kernels.views import FP16, View
from routetune.evaluators.model import graph
from routetune.evaluators.model.graph import fixed_shape
from routetune.evaluators.model.tensors import Array
from routetune.evaluators.passes.convolution.layers import Convolution, convolution
from routetune.evaluators.passes.traits import Prior

_MOST_TAPS = 81
_LONGEST_REACH = 33  # A thread holds a row of its inputs in registers.


def depthwise(node: ir.Node) -> Convolution | None:
    """Read the node, if it is one that the kernel can run."""
    conv = convolution(node, any_groups=True)
    if conv is None or len(conv.extent) > 2 or not fixed_shape(node.outputs[0]):
        return None
    reach = max(gap * (taps - 1) + 1 for gap, taps in zip(conv.dilations, conv.kernel, strict=True))
    is_small = math.prod(conv.kernel) <= _MOST_TAPS and max(reach, *conv.strides) <= _LONGEST_REACH
    fits = math.prod(fixed_shape(node.inputs[0])) < MOST_ELEMENTS
    is_depthwise = conv.weight.shape[:2] == (conv.groups, 1) and conv.groups % PER_THREAD == 0
    has_constant_bias = conv.bias is None or graph.weights(conv.bias) is not None
    return conv if is_depthwise and is_small and fits and has_constant_bias else None


def _match(node: ir.Node) -> Region | None:
    if (conv := depthwise(node)) is None:
        return None
    bias, epilogue = epilogues.of_convolution(conv)
    sources = node.inputs[0], epilogue.residual
    return Region(node, sources, epilogue.result, partial(_lower, conv, bias, epilogue))


def _input(source: ir.Value, lowering: Lowering) -> tuple[str, ir.Value]:
    """The activation to apply as it reads, and what it reads."""
    kind, earlier = activations.ending_in(source.producer()) or ("none", None)
    is_left = earlier is not None and lowering.is_made(graph.past(earlier, "Transpose"))
    if earlier and is_left and graph.is_private(source) and leads_only_to(earlier, source):
        return kind, earlier
    return "none", source


def _lower(
    conv: Convolution, bias: Array | None, epilogue: Epilogue, lowering: Lowering
) -> Depthwise:
    def in_two(sizes: list[int], default: int = 1) -> tuple[int, ...]:
        return (default, *sizes)[-2:]

    assert conv.node.inputs[0] is not None
    before, source = _input(conv.node.inputs[0], lowering)
    x = layouts.operand(lowering, source, layouts.channels_last(source))
    image = View.dense(x.buffer, FP16, [x.shape[0], *in_two(conv.extent), conv.groups])
    weight = conv.weight.reshape(conv.groups, *in_two(conv.kernel))
    return Depthwise(
        x=replace(image, offset=x.offset),
        before=before,
        weight=lowering.constant(weight.transpose(1, 2, 0)),
        padding=in_two(conv.pads_before, 0),
        stride=in_two(conv.strides),
        dilation=in_two(conv.dilations),
        extent=in_two(conv.output_extent),
        bias=None if bias is None else lowering.constant(bias),
        **epilogues.lower(epilogue, lowering, source),
    )


PASS = Kernel(
    name="cuda_depthwise",
    help="Run depthwise convolutions in a kernel of ours",
    gpu=Prior.LIKELY,
    goes_with=("split_depthwise=off", "token_conv=off", "split_batch=off"),
    match=_match,
)
