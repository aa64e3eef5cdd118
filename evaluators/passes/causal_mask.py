"""Writes attention under a constant triangular mask as one Attention that is causal.

The fused kernel then reads no mask, and skips the hidden half of the scores. A key is hidden by
minus infinity, or by a number so low that Softmax gives it exactly zero.
"""

from dataclasses import replace

import numpy as np
import onnx_ir as ir

from routetune.evaluators.model import graph, symbols
from routetune.evaluators.passes import attention
from routetune.evaluators.passes.base import Pattern

# The highest that models use for a hidden key. Scores are far smaller.
_HIDDEN = -1e4


def is_causal(mask: graph.Value, length: int) -> bool:
    """Whether it is a constant that hides just the later keys from each query."""
    broadcast = graph.producer(mask, "Expand")
    array = graph.weights(broadcast.inputs[0] if broadcast else mask)
    if array is None or array.shape[-2:] != (length, length):
        return False
    is_seen = np.tri(length, dtype=bool)
    return bool(np.where(is_seen, array == 0, array <= _HIDDEN).all())


def _match(node: ir.Node) -> attention.Match | None:
    found = attention.match(node)
    if found is None or len(found.masks) != 1:
        return None
    length = symbols.sizes(found.query)[2]
    if not length or length != symbols.sizes(found.value)[2]:
        return None
    if not is_causal(found.masks[0], length):
        return None
    # Each row sees itself, so none is left for a guard to catch.
    return replace(found, masks=[], guarded=False, causal=True)


REWRITE = Pattern(
    name="causal_mask",
    help="Fuse attention under a triangular mask as causal attention",
    match=_match,
    replace=attention.write,
    opset=23,
    needs_symbols=True,
)
