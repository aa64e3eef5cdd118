"""Computes a decoder's products in 8 bits as `int8-dynamic` does, after evening out their inputs.

A CPU multiplies whole rows of integers several times as fast as it does blocks with a scale each.
But one scale for a row leaves few steps to all but its largest channels, and a decoder has some
very large ones. So each input is smoothed, and then each 64 of its channels are multiplied by a
Hadamard matrix, which spreads a large one over them all, as in QuaRot (Ashkboos et al., 2024). That
matrix is its own inverse, and the weights are multiplied by it too.
"""

import math
from collections.abc import Sequence

import numpy as np
import onnx_ir as ir

from routetune.evaluators.model import graph
from routetune.evaluators.model.tensors import Array
from routetune.evaluators.passes.affine import Linear, side_by_side
from routetune.evaluators.passes.base import Context, Precision
from routetune.evaluators.passes.calibration import calibrating
from routetune.evaluators.passes.precision import dynamic, quantize, smoothing
from routetune.evaluators.passes.traits import Load, Prior

_CHANNELS = 64


def hadamard(size: int) -> Array:
    """Sylvester's matrix, for a power of two. It is symmetric, and scaled to be orthogonal."""
    signs = np.bitwise_count(np.arange(size)[:, None] & np.arange(size)) % 2
    return np.asarray(np.where(signs, -1, 1) / math.sqrt(size), np.float32)


def rotate(model: ir.Model) -> list[str]:
    """Rotate each value that products read, and make them one. Return the rotations' names."""
    readers: dict[tuple[ir.Graph | None, graph.Value], list[Linear]] = {}
    for layer in dynamic.layers(model):
        readers.setdefault((layer.node.graph, layer.node.inputs[0]), []).append(layer)
    # Each weight is freed as it is replaced.
    return [_rotate(readers.pop(source)) for source in list(readers)]


def _rotate(layers: Sequence[Linear]) -> str:
    weight, bias = side_by_side(layers, axis=1)
    writer, source = graph.Writer(layers[0].node, "rotated"), layers[0].node.inputs[0]
    assert source is not None
    matrix = hadamard(math.gcd(len(weight), _CHANNELS))
    rows = [0] * ((graph.rank(source) or 1) - 1)  # A zero copies the input's dimension.
    blocks = writer.reshape(source, *rows, -1, len(matrix))
    blocks = writer.op("MatMul", blocks, writer.constant(matrix))
    shape = writer.integers(*rows, len(weight)) if rows else writer.op("Shape", source)
    rotated = writer.op("Reshape", blocks, shape)
    rotated.type, rotated.shape = source.type, source.shape
    weight = (matrix @ weight.reshape(-1, len(matrix), weight.shape[1])).reshape(weight.shape)
    parts = [writer.plus(writer.op("MatMul", rotated, writer.constant(weight)), bias)]
    if len(layers) > 1:
        parts[0].type = source.type
        sizes = writer.integers(*(layer.channels for layer in layers))
        parts = writer.ops(len(layers), "Split", parts[0], sizes, axis=-1)
    for layer, part in reversed(list(zip(layers, parts, strict=True))):
        writer.replace(layer.output, part)
    rotation = blocks.producer()
    assert rotation is not None
    return str(rotation.name)


def _run(model: ir.Model, context: Context) -> None:
    workload, recipe = context.workload, context.recipe
    if quantize.layers(model) and workload and workload.calibration():
        seen = calibrating.by_channel(model, recipe, workload)
        smoothing.smooth_products(quantize.layers(model), seen)
    dynamic.quantize(model, recipe.keeping(tuple(rotate(model))))


PASS = Precision(
    name="int8-rotated",
    order=535,
    opset=21,
    gpu=Prior.NEVER,
    cpu=Prior.LIKELY,
    tried_for=(Load.WEIGHTS,),
    likely_for=(Load.WEIGHTS,),
    quantizes=True,
    run=_run,
)
