"""Updates a decoder's cache in place, and computes only the logits that are asked for.

Each Concat of the past and the new tokens becomes a TensorScatter into a cache that has room for
them. The rest of the graph sees the shapes that it saw before, so with the new tokens in the last
slots it computes what it did. A step may put its one token in any slot that the mask shows:
attention sums over the slots, and a key carries its position with it.

The engine gains the inputs that `model/static_cache.py` describes. Calibration and repair run the
model on its own inputs, so the pattern only marks the output layer, and the rest comes last of all.
"""

import onnx_ir as ir

from routetune.evaluators.model import normalize, static_cache
from routetune.evaluators.passes.base import Context, Pattern
from routetune.evaluators.passes.decoder import decoder_of
from routetune.evaluators.passes.decoder.static_cache import logits, scatter
from routetune.evaluators.passes.traits import Prior


def _match(node: ir.Node) -> ir.Value | None:
    result = node.outputs[0]
    if result.name != "logits" or not result.is_graph_output() or node.graph is None:
        return None
    is_paged = logits.marked(node.graph) is not None
    return result if scatter.extensions(node.graph) and not is_paged else None


def _suits(match: ir.Value, context: Context) -> bool:
    return (decoder := decoder_of(context)) is not None and decoder.takes_gaps


def _finish(model: ir.Model, context: Context) -> None:
    """Change the inputs of a model that the pattern matched."""
    decoder, marked = decoder_of(context), logits.marked(model.graph)
    if decoder is None or not decoder.takes_gaps or marked is None:
        return
    # A CPU would copy the slots that attention reads, so there the cache has no spare ones.
    capacity = None if context.recipe.cpu else static_cache.fixed_capacity([context.profile])
    scatter.apply(model.graph, capacity)
    if not decoder.last_logits_only:
        logits.pick(marked)
    normalize.remove_unused(model)


PASS = Pattern(
    name="static_cache",
    help="Update a decoder's cache in place, and compute only the logits that it generates from",
    order=600,
    gpu=Prior.LIKELY,
    cpu=Prior.ON_REQUEST,
    match=_match,
    replace=logits.mark,
    suits=_suits,
    changes_inputs=True,
    refusal="it needs a decoder with a cache that grows by Concat, and may be padded",
    finish=_finish,
    opset=24,
)
