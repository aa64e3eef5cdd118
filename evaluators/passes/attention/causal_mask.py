"""Writes attention under a constant triangular mask as one Attention that is causal.

The fused kernel then reads no mask, and skips the hidden half of the scores. A key is hidden by
minus infinity, or by a number so low that Softmax gives it exactly zero.
"""

from dataclasses import replace

import numpy as np
import onnx_ir as ir

from routetune.evaluators.model import graph, symbols
from routetune.evaluators.passes.attention import attention
from routetune.evaluators.passes.attention.scores import Mask
from routetune.evaluators.passes.base import Pattern
from routetune.evaluators.passes.traits import Prior

# The highest that models use for a hidden key. Scores are far smaller.
_HIDDEN = -1e4


def is_causal(mask: Mask, length: int) -> bool:
    """Whether it is a constant that hides just the later keys from each query."""
    array = graph.constant(graph.past(mask.value, "Expand"))
    if array is None or array.shape[-2:] != (length, length):
        return False
    if mask.fills:
        array = np.where(array, *mask.fills)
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
    return replace(found, masks=(), guarded=False, causal=True)


PASS = Pattern(
    name="causal_mask",
    help="Fuse attention under a triangular mask as causal attention",
    order=140,
    gpu=Prior.LIKELY,
    cpu=Prior.POSSIBLE,
    match=_match,
    replace=attention.write,
    opset=23,
    needs_symbols=True,
)
