"""Matches a convolution or a transposed one, in one to three dimensions.

Tensor cores want the channels last. One with a single tap is then a product, and goes to cuBLASLt.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

import onnx_ir as ir

from routetune.evaluators.kernels import activations, epilogues, layouts
from routetune.evaluators.kernels.base import LIBRARY_SCRATCH_BYTES, PER_THREAD
from routetune.evaluators.kernels.convolutions.call import Convolution
from routetune.evaluators.kernels.depthwise.region import depthwise
from routetune.evaluators.kernels.epilogues import Epilogue
from routetune.evaluators.kernels.lowering import Lowering
from routetune.evaluators.kernels.products.call import FUSED_ACTIVATIONS, Product
from routetune.evaluators.kernels.regions import Kernel, Region, mark
from routetune.evaluators.kernels.views import FP16, View
from routetune.evaluators.model import graph
from routetune.evaluators.model.graph import attribute, fixed_shape
from routetune.evaluators.model.tensors import Array
from routetune.evaluators.passes.convolution.layers import convolution
from routetune.evaluators.passes.traits import Prior

_FUSED_BY_CUDNN = ("relu",)
_GROUP_MULTIPLE = 4
_FEWEST_CHANNELS = 32  # A network's first layer has fewer. It gains less than its cuts cost.


@dataclass(frozen=True)
class _Layer:
    node: ir.Node
    weight: Array
    bias: Array | None
    epilogue: Epilogue


def _weight(node: ir.Node, op_type: str) -> Array | None:
    """None unless cuDNN can run the node."""
    if not graph.is_op(node, op_type) or not fixed_shape(node.outputs[0]):
        return None
    weight, bias = graph.weights(node.inputs[1]), graph.operand(node, 2)
    if weight is None or weight.ndim > 5 or (bias is not None and graph.weights(bias) is None):
        return None
    is_implicit = attribute(node, "auto_pad", "NOTSET") != "NOTSET"
    return None if is_implicit or "output_shape" in node.attributes else weight


def _match_transposed(node: ir.Node) -> Region | None:
    weight, pads = _weight(node, "ConvTranspose"), attribute(node, "pads", ())
    if weight is None or pads[: weight.ndim - 2] != pads[weight.ndim - 2 :]:
        return None
    epilogue = Epilogue(node.outputs[0], layouts.channels_last(node.outputs[0]))
    return Region(
        node,
        node.inputs[:1],
        epilogue.result,
        partial(_lower, _Layer(node, weight, None, epilogue)),
    )


def _mark_without_bias(region: Region) -> None:
    """cuDNN's own kernels add none to a gradient, so the plan after it does."""
    node, writer = region.anchor, graph.Writer(region.anchor, "kernel")
    if (bias := graph.weights(graph.operand(node, 2))) is not None:
        old = node.outputs[0]
        bare = writer.op(node.op_type, *node.inputs[:2], **node.attributes)
        bare.type, bare.shape = old.type, old.shape
        writer.replace(old, writer.plus(bare, bias.reshape(-1, *[1] * len(fixed_shape(old)[2:]))))
        region = replace(region, anchor=bare.producer() or node, result=bare)
    mark(region)


def _match_plain(node: ir.Node) -> Region | None:
    weight, conv = _weight(node, "Conv"), convolution(node, any_groups=True)
    if weight is None or conv is None or weight.shape[1] % _GROUP_MULTIPLE:
        return None
    channels, is_product = weight.shape[1] * conv.groups, conv.is_pointwise and conv.groups == 1
    if channels % PER_THREAD or len(weight) % PER_THREAD:
        return None
    if not is_product and channels < _FEWEST_CHANNELS:
        return None
    fused = FUSED_ACTIVATIONS if is_product else _FUSED_BY_CUDNN
    bias, epilogue = epilogues.of_convolution(conv, fused)
    if _leaves_an_activation(epilogue):
        return None
    lower = partial(_lower_product if is_product else _lower, _Layer(node, weight, bias, epilogue))
    return Region(node, [node.inputs[0], epilogue.residual], epilogue.result, lower)


def _leaves_an_activation(epilogue: Epilogue) -> bool:
    """TensorRT would fuse it, and so win. A depthwise convolution can apply it as it reads."""
    found = activations.following(epilogue.result)
    reader = graph.sole_user(found[1], "Conv") if found else None
    return found is not None and not (reader and depthwise(reader))


def _source(node: ir.Node, lowering: Lowering) -> View:
    source = node.inputs[0]
    assert source is not None
    return layouts.operand(lowering, source, layouts.channels_last(source))


def _bias(layer: _Layer, lowering: Lowering, *shape: int) -> View | None:
    return None if layer.bias is None else lowering.constant(layer.bias.reshape(shape))


def _lower_product(layer: _Layer, lowering: Lowering) -> Product:
    node, weight = layer.node, layer.weight
    return Product(
        x=_source(node, lowering),
        weight=lowering.constant(weight.reshape(weight.shape[:2])),
        bias=_bias(layer, lowering, -1),
        scratch=lowering.temporary("uint8", LIBRARY_SCRATCH_BYTES),
        **epilogues.lower(layer.epilogue, lowering, node.inputs[0]),
    )


def _lower(layer: _Layer, lowering: Lowering) -> Convolution:
    node, weight = layer.node, layer.weight
    axes, order = weight.ndim - 2, layouts.channels_last(node.outputs[0])
    shape = [fixed_shape(node.outputs[0])[axis] for axis in order]

    def geometry(name: str, default: int, start: int = 0) -> tuple[int, ...]:
        given = attribute(node, name, [default] * 2 * axes)[start : start + axes]
        return (default, *given) if axes == 1 else tuple(given)

    before, after = geometry("pads", 0), geometry("pads", 0, axes)
    x, bias = _source(node, lowering), _bias(layer, lowering, *[1] * (axes + 1), -1)
    fields = epilogues.lower(layer.epilogue, lowering, node.inputs[0])
    return Convolution(
        x=_as_image(x, x.shape),
        weight=_as_image(stored := lowering.constant(weight.transpose(order)), stored.shape),
        is_transposed=node.op_type == "ConvTranspose",
        padding=before,
        padding_after=None if after == before else after,
        stride=geometry("strides", 1),
        dilation=geometry("dilations", 1),
        bias=bias and _as_image(bias, bias.shape),
        residual=fields["residual"] and _as_image(fields["residual"], shape),
        activation=fields["activation"],
        out=_as_image(fields["out"], shape),
        scratch=lowering.temporary("uint8", LIBRARY_SCRATCH_BYTES),
    )


def _as_image(dense: View, shape: Sequence[int]) -> View:
    """Give channels that lie last ONNX's place. cuDNN has no single dimension, so that is a row."""
    batch, *extent, channels = shape
    extent = extent if len(extent) > 1 else [1, *extent]
    whole = replace(View.dense(dense.buffer, FP16, [batch, *extent, channels]), offset=dense.offset)
    return whole.transposed(0, -1, *range(1, len(extent) + 1))


TRANSPOSED = Kernel(
    name="cudnn_convolutions",
    help="Run transposed convolutions by cuDNN",
    gpu=Prior.LIKELY,
    library="cuDNN",
    match=_match_transposed,
    replace=_mark_without_bias,
)
THE_REST = Kernel(
    name="cudnn_other_convolutions",
    help="Run other convolutions by cuDNN or cuBLASLt, with their bias, residual and ReLU",
    gpu=Prior.POSSIBLE,
    library="cuDNN",
    goes_with=("pointwise_conv=off", "split_batch=off"),
    match=_match_plain,
)
