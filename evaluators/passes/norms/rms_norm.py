"""Writes x / sqrt(mean(x²) + epsilon) × gain as one RMSNormalization.

The operator is defined as that formula. Runtimes gather its sum in fp32 whatever the type, so it
also keeps the squares from overflowing in fp16.
"""

import numpy as np
import onnx_ir as ir

from routetune.evaluators.model import graph
from routetune.evaluators.passes.base import Pattern
from routetune.evaluators.passes.norms import layer_norm
from routetune.evaluators.passes.norms.formulas import (
    Normalized,
    following,
    normalized_by,
    normalized_shape,
)
from routetune.evaluators.passes.traits import Load, Prior


def _match(node: ir.Node) -> tuple[Normalized, list[int]] | None:
    norm = normalized_by(node)
    if norm is None or not norm.is_trailing or norm.source.dtype is None:
        return None
    shape = normalized_shape(norm, norm.source)
    # The second half of a LayerNorm has this form too, and is better fused whole.
    return (norm, shape) if shape and layer_norm.PASS.match(node) is None else None


def _replace(match: tuple[Normalized, list[int]]) -> None:
    norm, shape = match
    end = norm.node.outputs[0]
    end, gain = following(end, "Mul", shape, norm.axes[0]) or (end, np.ones(shape))
    writer = graph.Writer(norm.node, "rms_norm")
    scale = writer.constant(gain, (norm.source.dtype or ir.DataType.FLOAT).numpy())
    attributes = {"axis": -len(shape), "epsilon": norm.epsilon}
    writer.replace(end, writer.op("RMSNormalization", norm.source, scale, **attributes))


PASS = Pattern(
    name="rms_norm",
    help="Fuse a written-out RMSNorm",
    order=80,
    gpu=Prior.LIKELY,
    cpu=Prior.LIKELY,
    likely_for=(Load.WEIGHTS,),
    match=_match,
    replace=_replace,
    opset=23,
)
