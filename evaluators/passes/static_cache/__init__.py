"""Updates a decoder's cache in place, and computes only the logits that are asked for.

Each Concat of the past and the new tokens becomes a TensorScatter into a cache that has room for
them. The rest of the graph sees the shapes that it saw before, so with the new tokens in the last
slots it computes what it did. A step may put its one token in any slot that the mask shows:
attention sums over the slots, and a key carries its position with it.

The engine gains the inputs that `model/static_cache.py` describes. Calibration and repair run the
model on its own inputs, so the pattern only marks the output layer, and `finish` comes last of all.
"""

import onnx_ir as ir

from routetune.evaluators.model import normalize, static_cache
from routetune.evaluators.passes.base import Pattern
from routetune.evaluators.passes.static_cache import logits, scatter


def _match(node: ir.Node) -> ir.Value | None:
    result = node.outputs[0]
    if result.name != "logits" or not result.is_graph_output() or node.graph is None:
        return None
    return result if scatter.extensions(node.graph) else None


def finish(model: ir.Model, capacity: int | None, *, picks_logits: bool) -> None:
    """Change the inputs of a model that the pattern matched. `capacity` fixes the cache's."""
    if marked := logits.marked(model.graph):
        scatter.apply(model.graph, capacity)
        if picks_logits:
            logits.pick(marked)
        normalize.remove_unused(model)


REWRITE = Pattern(
    name=static_cache.NAME,
    help="Update a decoder's cache in place, and compute only the logits that it generates from",
    match=_match,
    replace=logits.mark,
    opset=24,
)
