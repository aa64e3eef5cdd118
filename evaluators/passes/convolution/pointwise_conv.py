"""Keeps a 1×1 convolution a convolution, by giving it a dilation.

A kernel with one tap has no gaps to widen, so the result is the same. TensorRT otherwise runs many
of them as one matrix product for each image, with slower kernels and at times with wrong ones.
"""

import onnx_ir as ir

from routetune.evaluators.passes.base import Pattern
from routetune.evaluators.passes.convolution.layers import Convolution, convolution
from routetune.evaluators.passes.traits import Prior


def _match(node: ir.Node) -> Convolution | None:
    conv = convolution(node)
    if conv is None or not conv.is_pointwise or conv.is_dilated:
        return None
    return conv if max(conv.extent) > 1 else None


def _replace(conv: Convolution) -> None:
    conv.node.attributes.pop("auto_pad", None)  # It adds nothing here, and bars a dilation.
    conv.node.attributes["dilations"] = ir.AttrInt64s("dilations", [2] * len(conv.extent))


PASS = Pattern(
    name="pointwise_conv",
    help="Keep a 1×1 convolution from being run as a matrix product",
    order=400,
    gpu=Prior.LIKELY,
    cpu=Prior.ON_REQUEST,
    workaround=True,
    match=_match,
    replace=_replace,
    needs_sizes=True,
)
