"""Writes (x − mean) / sqrt(variance + epsilon) × gain + shift as one LayerNormalization.

The operator is defined as that formula. Runtimes gather its sums in fp32 whatever the type, so
it also keeps the squares from overflowing in fp16. One axis that is not the last, as in a
channels-first norm, is moved there and back.
"""

import numpy as np
import onnx_ir as ir

from routetune.evaluators.model import graph
from routetune.evaluators.passes.base import Pattern
from routetune.evaluators.passes.norms.formulas import (
    Normalized,
    following,
    normalized_by,
    normalized_shape,
)
from routetune.evaluators.passes.traits import Prior


def _match(node: ir.Node) -> tuple[Normalized, ir.Value, list[int]] | None:
    """The division, the value whose mean was taken off before it, and the normalised sizes."""
    norm = normalized_by(node)
    centre = graph.producer(norm.source, "Sub") if norm else None
    mean = graph.producer(centre.inputs[1], "ReduceMean") if centre else None
    if not (norm and centre and mean) or graph.reduced_axes(mean) != norm.axes:
        return None
    source = centre.inputs[0]
    if source is None or source is not mean.inputs[0] or source.dtype is None:
        return None
    shape = normalized_shape(norm, source)
    movable = len(norm.axes) == 1 and graph.rank(source)
    return (norm, source, shape) if shape and (norm.is_trailing or movable) else None


def _replace(match: tuple[Normalized, ir.Value, list[int]]) -> None:
    norm, source, shape = match
    end = norm.node.outputs[0]
    axis, dtype = norm.axes[0], (source.dtype or ir.DataType.FLOAT).numpy()
    end, gain = following(end, "Mul", shape, axis) or (end, np.ones(shape))
    end, shift = following(end, "Add", shape, axis) or (end, np.zeros(shape))
    writer = graph.Writer(norm.node, "layer_norm")
    perm = [] if norm.is_trailing else list(range(graph.rank(source) or 0))
    if perm:
        perm.append(perm.pop(axis))
        source = writer.transpose(source, *perm)
    parameters = (writer.constant(array, dtype) for array in (gain, shift))
    result = writer.op(
        "LayerNormalization", source, *parameters, axis=-len(shape), epsilon=norm.epsilon
    )
    writer.replace(end, writer.transpose(result, *np.argsort(perm).tolist()) if perm else result)


PASS = Pattern(
    name="layer_norm",
    help="Fuse a written-out LayerNorm",
    order=70,
    gpu=Prior.LIKELY,
    cpu=Prior.POSSIBLE,
    match=_match,
    replace=_replace,
    opset=17,
)
