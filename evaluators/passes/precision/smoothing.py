"""Evens out a value's channels before it is rounded, and makes up for that in the weights.

One scale serves all channels of an activation, so a few large ones leave the rest few steps.
Dividing each channel by a factor, and multiplying the weights that read it, changes no result.
Before a product, the factors share the unevenness equally between the two, as in SmoothQuant (Xiao
et al., 2023). A convolution's weights take nearly all of it, since their rounding errors cancel.
"""

from collections.abc import Collection, Sequence

import numpy as np
import onnx_ir as ir

from routetune.evaluators.model import graph
from routetune.evaluators.model.tensors import Array
from routetune.evaluators.passes.affine import Linear, linear_making
from routetune.evaluators.passes.calibration.channels import Channels
from routetune.evaluators.passes.precision import integers, quantize

# A positive factor on each channel of their inputs comes out on their output.
_PASS_FACTORS = ("Relu", "LeakyRelu", "Add", "MaxPool", "AveragePool")
# A channel that was quiet on the calibration samples need not be so on others.
_LEAST_SHARE = 1 / 8
_LEAST_LIKELY_SHARE = 1 / 64
# Scales that are set as the model runs clip nothing, so there a wrong guess costs little.
_LEAST_UNCLIPPED_SHARE = 1 / 64


def smooth(model: ir.Model, seen: dict[str, Channels], keep: Collection[str]) -> None:
    """Change the model, and `seen` to match. Products named in `keep` are left alone."""
    layers = quantize.layers(model)
    done: set[ir.Value] = set()
    for layer in layers:
        source = layer.node.inputs[0]
        if source and layer.node.op_type == "Conv" and source not in done:
            done |= _between_convolutions(source, seen)
    smooth_products([each for each in layers if each.node.name not in keep], seen, _LEAST_SHARE)


def smooth_products(
    layers: Sequence[Linear], seen: dict[str, Channels], least: float = _LEAST_UNCLIPPED_SHARE
) -> None:
    """Smooth the inputs of these products. `least` is the lowest share that a channel has."""
    readers: dict[ir.Value, list[Linear]] = {}
    for layer in layers:
        if layer.is_plain_product and (source := layer.node.inputs[0]):
            readers.setdefault(source, []).append(layer)
    for source, products in readers.items():
        _before_products(source, products, seen, least)


def _before_products(
    source: ir.Value, layers: Sequence[Linear], seen: dict[str, Channels], least: float
) -> None:
    """A Mul does it, since a residual sum may read the value too."""
    channels = seen[str(source.name)]
    factors = _factors([np.sqrt(_shares(channels.peaks, least))], layers, 1 / 2, least)
    if factors is None:
        return
    writer = graph.Writer(layers[0].node, "smoothing")
    smoothed = writer.op("Mul", source, writer.constant(1 / factors, np.float32))
    smoothed.type, smoothed.shape = source.type, source.shape
    seen[str(smoothed.name)] = channels.divided_by(factors)
    for layer in layers:
        layer.node.replace_input_with(0, smoothed)
        _scale_inputs(layer, factors)


def _between_convolutions(start: ir.Value, seen: dict[str, Channels]) -> set[ir.Value]:
    """The convolutions before the value divide, at no cost. Return all that share its channels."""
    values, is_closed = _sharing_channels(start)
    makers = [_convolution(value.producer()) for value in values if graph.producer(value, "Conv")]
    users = [user for value in values for user in value.consumers() if user.op_type == "Conv"]
    readers = [layer for user in users if (layer := _convolution(user))]
    if not is_closed or None in makers or len(readers) < len(users):
        return set(values)
    names = [str(value.name) for value in values if value.name in seen]
    factors = _factors([_likely_peaks(seen[name]) for name in names], readers, 1 / 4, _LEAST_SHARE)
    if factors is None or any(layer and layer.channels != len(factors) for layer in makers):
        return set(values)
    for layer in filter(None, makers):
        _set(layer, 1, layer.weight / integers.along(factors, layer.weight, 0))
        if layer.bias is not None:
            _set(layer, 2, layer.bias / factors)
    for user in users:  # Read afresh, since one may be among the makers too.
        _scale_inputs(_convolution(user) or readers[0], factors)
    seen.update({name: seen[name].divided_by(factors) for name in names})
    return set(values)


def _sharing_channels(start: ir.Value) -> tuple[list[ir.Value], bool]:
    """The values that must take the same factors, and whether only convolutions border them."""
    values, is_closed = [start], True
    for value in values:
        is_closed &= not value.is_graph_output()
        for node in (value.producer(), *value.consumers()):
            if node and graph.is_op(node, *_PASS_FACTORS):
                linked = (*node.inputs, node.outputs[0])
                values += [each for each in dict.fromkeys(linked) if each and each not in values]
            elif not graph.is_op(node, "Conv"):
                is_closed = False
    return values, is_closed


def _convolution(node: ir.Node | None) -> Linear | None:
    return linear_making(node.outputs[0]) if node else None


def _factors(
    peaks: Sequence[Array], readers: Sequence[Linear], power: float, least: float
) -> Array | None:
    """Each channel's largest share in `peaks`, over this power of the readers' reliance on it."""
    reliances = [_shares(_reliance(layer), least) for layer in readers]
    if len({len(each) for each in (*peaks, *reliances)}) > 1:
        return None
    factors = (np.max(peaks, axis=0) / np.max(reliances, axis=0) ** power).astype(np.float32)
    return factors if np.isfinite(factors).all() else None


def _likely_peaks(channels: Channels) -> Array:
    """As shares of the largest. Channels that answer to rare features are thus left as they are."""
    return _shares(channels.peaks + channels.surprise, _LEAST_LIKELY_SHARE)


def _shares(sizes: Array, least: float) -> Array:
    return np.asarray(np.maximum(sizes / (sizes.max() or 1), least))


def _reliance(layer: Linear) -> Array:
    """The size of the weights on each input channel, against the largest of their own outputs."""
    weight = integers.by_input_channel(layer, layer.weight)
    weight = weight / np.maximum(np.abs(weight).max((2, 3), keepdims=True), integers.SMALLEST_SCALE)
    return np.asarray(np.sqrt(np.square(weight).mean((1, 3))).reshape(-1))


def _scale_inputs(layer: Linear, factors: Array) -> None:
    if layer.node.op_type != "Conv":
        _set(layer, 1, layer.weight * integers.along(factors, layer.weight, 1 - layer.weight_axis))
        return
    weight = integers.by_input_channel(layer, layer.weight)
    _set(layer, 1, (weight * factors.reshape(len(weight), 1, -1, 1)).reshape(layer.weight.shape))


def _set(layer: Linear, slot: int, array: Array) -> None:
    writer = graph.Writer(layer.node, "smoothed")
    layer.node.replace_input_with(slot, writer.constant(array, np.float32))
