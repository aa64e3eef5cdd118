"""Writes unmasked attention over a long, fixed sequence as ONNX Runtime's MultiHeadAttention.

It matches what `whole_attention` does, and the operator is defined by the same formula. Without a
mask, its CPU kernel works through the scores in blocks that stay in the cache, and never writes
them all out. That pays for speech encoders and large images, and loses on short texts.
"""

import onnx_ir as ir

from routetune.evaluators.model import graph, symbols
from routetune.evaluators.passes.attention import whole_attention
from routetune.evaluators.passes.base import Pattern
from routetune.evaluators.passes.traits import Prior

_DOMAIN = "com.microsoft"
_FEWEST_TOKENS = 512


def _match(node: ir.Node) -> whole_attention.Match | None:
    match = whole_attention.read(node)
    if match is None or match.masks or match.guarded:
        return None
    lengths = [symbols.sizes(operand)[1] or 0 for operand in match.operands]
    return match if min(lengths) >= _FEWEST_TOKENS else None


def _replace(match: whole_attention.Match) -> None:
    writer = graph.Writer(match.node, "flash_attention")
    result = writer.op(
        "MultiHeadAttention", *match.operands, num_heads=match.heads, scale=match.scale
    )
    node, replaced = result.producer(), match.node.outputs[0]
    assert node is not None
    node.domain = _DOMAIN
    writer.graph.opset_imports[_DOMAIN] = 1
    writer.replace(replaced, result)


PASS = Pattern(
    name="flash_attention",
    help="Compute attention over a long sequence in blocks",
    order=180,
    gpu=Prior.NEVER,
    cpu=Prior.LIKELY,
    match=_match,
    replace=_replace,
    needs_symbols=True,
)
