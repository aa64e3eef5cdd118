"""Keeps a decoder's cache in a pool of pages, which requests of any lengths share.

Attention writes the new tokens into their pages, and gathers each row's own. The model still makes
its own mask, windows and biases included, and that is gathered into the same order. So attention
sums the same terms as before.

The engine gains the inputs that `model/paged_cache.py` describes. Calibration and repair run the
model on its own inputs, so the pattern only fuses attention and marks the output layer, and the
rest comes last of all.
"""

import onnx_ir as ir

from routetune.evaluators.model import normalize
from routetune.evaluators.passes.base import Context, Pattern
from routetune.evaluators.passes.decoder import decoder_of
from routetune.evaluators.passes.decoder.paged_cache import attending, paging
from routetune.evaluators.passes.decoder.static_cache import logits
from routetune.evaluators.passes.traits import Load, Prior

_Match = tuple[ir.Value, list[attending.Layer]]


def _match(node: ir.Node) -> _Match | None:
    result = node.outputs[0]
    if result.name != "logits" or not result.is_graph_output() or node.graph is None:
        return None
    layers = attending.layers(node.graph)
    return (result, layers) if layers else None


def _suits(match: _Match, context: Context) -> bool:
    return (decoder := decoder_of(context)) is not None and decoder.takes_chunks


def _replace(match: _Match) -> None:
    result, layers = match
    attending.fuse(layers)
    logits.mark(result)


def _finish(model: ir.Model, context: Context) -> None:
    """Change the inputs of a model that the pattern matched."""
    decoder, marked = decoder_of(context), logits.marked(model.graph)
    if decoder is None or marked is None or not paging.apply(model.graph):
        return
    if decoder.last_logits_only:
        logits.unmark(marked)
    else:
        logits.pick(marked)
    normalize.remove_unused(model)


PASS = Pattern(
    name="paged_cache",
    help="Keep a decoder's cache in pages, which prompts that begin alike share",
    order=155,
    gpu=Prior.NEVER,
    cpu=Prior.LIKELY,
    likely_for=(Load.WEIGHTS,),
    match=_match,
    replace=_replace,
    suits=_suits,
    changes_inputs=True,
    refusal="it needs a decoder whose attention is written out, over a cache that grows by Concat",
    finish=_finish,
    opset=23,
    needs_symbols=True,
)
