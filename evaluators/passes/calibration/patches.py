"""How the inputs under a convolution's filter vary together on the calibration samples."""

import math
from collections.abc import Sequence

import numpy as np
import onnx_ir as ir

from routetune.evaluators.model import graph
from routetune.evaluators.model.tensors import Array, Tensors
from routetune.evaluators.passes.affine import Linear
from routetune.evaluators.passes.calibration import ranges
from routetune.evaluators.passes.precision import quantize

# The cost grows as the square of a filter's size, and in a larger one errors average out anyway.
_LARGEST_FILTER = 1200
_PATCHES_OF_AN_IMAGE = 256
_MOST_IMAGES = 64
# A covariance from fewer would fit the samples, and not the inputs to come.
_LEAST_PATCHES_FOR_A_WEIGHT = 4
# Its multiples, modulo any count of positions, are scattered and all different.
_LARGE_PRIME = 2_654_435_761


def covariances(
    model: ir.Model, samples: Sequence[Tensors], plugins: Sequence[str]
) -> dict[str, Array]:
    """By node name, for the convolutions that have one group, a small filter and data enough."""
    probed = model.clone()
    layers = [layer for layer in quantize.layers(probed) if _is_measured(layer)]
    if not layers:
        return {}
    probed.graph.outputs[:] = [_probe(layer) for layer in layers]
    moments = {str(layer.node.name): _Moments(layer.weight[0].size) for layer in layers}
    scattered = np.random.default_rng(0).permutation(len(samples)).tolist()
    images = 0
    for run in ranges.runs(probed, (samples[index] for index in scattered), plugins):
        for each, patches in zip(moments.values(), run.values(), strict=True):
            each.add(np.moveaxis(patches, 1, -1).reshape(-1, patches.shape[1]))
        if (images := images + len(next(iter(run.values())))) >= _MOST_IMAGES:
            break
    return {name: each.covariance() for name, each in moments.items() if each.are_enough()}


def _is_measured(layer: Linear) -> bool:
    is_dense = layer.node.op_type == "Conv" and graph.attribute(layer.node, "group", 1) == 1
    return is_dense and layer.weight[0].size <= _LARGEST_FILTER


def _probe(layer: Linear) -> ir.Value:
    """Some of the patches that it reads, as [images, a filter's weights, patches]."""
    writer, source = graph.Writer(layer.node, "patches"), layer.node.inputs[0]
    channels, *kernel = layer.weight.shape[1:]
    if (taps := math.prod(kernel)) > 1:
        # Each of these filters copies one tap of one channel, with the layer's own padding.
        copies = np.tile(np.eye(taps), (channels, 1)).reshape(-1, 1, *kernel)
        attributes = {**layer.node.attributes, "group": channels}
        source = writer.op("Conv", source, writer.constant(copies, np.float32), **attributes)
    flat = writer.reshape(source, 0, 0, -1)
    count = writer.op("Shape", flat, start=2)
    multiples = writer.constant(np.arange(_PATCHES_OF_AN_IMAGE) * _LARGE_PRIME, np.int64)
    positions = writer.op("Mod", writer.op("Slice", multiples, writer.integers(0), count), count)
    patches = writer.op("Gather", flat, positions, axis=2)
    patches.dtype = ir.DataType.FLOAT
    return patches


class _Moments:
    """Running sums over patches, taken about the first ones' mean so that no digits are lost."""

    def __init__(self, size: int) -> None:
        self.count = 0
        self.centre = np.zeros(size, np.float32)
        self.sums = np.zeros(size)
        self.products = np.zeros((size, size), np.float32)

    def add(self, patches: Array) -> None:
        if not self.count and len(patches):
            self.centre = patches.mean(0)
        centred = patches - self.centre
        self.count += len(centred)
        self.sums += centred.sum(0)
        self.products += centred.T @ centred

    def are_enough(self) -> bool:
        return self.count >= _LEAST_PATCHES_FOR_A_WEIGHT * len(self.sums)

    def covariance(self) -> Array:
        means = self.sums / self.count
        return np.asarray(self.products / self.count - np.outer(means, means), np.float32)
