"""Computes a large depthwise convolution as a sum of narrow ones.

TensorRT's depthwise kernel takes half as long again for each tap once there are 49 of them. A
convolution is the sum of those of its kernel's columns. The middle three make one, and each further
pair makes another, with a dilation that spans the gap. Each sum is fused with the next convolution.
"""

import onnx_ir as ir

from routetune.evaluators.model import graph
from routetune.evaluators.passes.base import Pattern
from routetune.evaluators.passes.convolution.layers import Convolution, convolution
from routetune.evaluators.passes.traits import Prior

_LEAST_SIDE = 7
# On a smaller image, each further kernel costs more than it saves.
_LEAST_PIXELS = 100


def _match(node: ir.Node) -> Convolution | None:
    conv = convolution(node, any_groups=True)
    if conv is None or conv.weight.shape[:2] != (conv.groups, 1) or len(conv.kernel) != 2:
        return None
    if min(conv.kernel) < _LEAST_SIDE or conv.extent[0] * conv.extent[1] < _LEAST_PIXELS:
        return None
    width = conv.kernel[1]
    is_centred = width % 2 and conv.pads_before[1] == conv.pads_after[1] == width // 2
    return conv if is_centred and not conv.is_dilated else None


def _replace(conv: Convolution) -> None:
    writer = graph.Writer(conv.node, "columns")
    middle = conv.kernel[1] // 2

    def convolve(reach: int, dilation: int, *bias: ir.Value) -> ir.Value:
        weight = conv.weight[..., middle - reach : middle + reach + 1 : dilation]
        return writer.op(
            "Conv",
            conv.node.inputs[0],
            writer.constant(weight),
            *bias,
            group=conv.groups,
            strides=conv.strides,
            dilations=[1, dilation],
            pads=[conv.pads_before[0], reach, conv.pads_after[0], reach],
        )

    total = convolve(1, 1, *filter(None, [conv.bias]))
    for reach in range(2, middle + 1):
        total = writer.op("Add", total, convolve(reach, 2 * reach))
    writer.replace(conv.node.outputs[0], total)


PASS = Pattern(
    name="split_depthwise",
    help="Compute a depthwise convolution of 7×7 or more as a sum of narrow ones",
    order=410,
    gpu=Prior.LIKELY,
    cpu=Prior.ON_REQUEST,
    match=_match,
    replace=_replace,
    needs_sizes=True,
)
