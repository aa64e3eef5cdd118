"""Finds and applies rewrites."""

from collections.abc import Sequence

import onnx_ir as ir

from routetune.evaluators.errors import RouteFailure
from routetune.evaluators.model import normalize, symbols
from routetune.evaluators.passes.base import Context, Pass, Pattern, Preparation
from routetune.evaluators.passes.folding import fold_constants, static_shapes

# Patterns rely on these two, so `apply` also runs them unasked: first and last of their kind.
_NEEDED_BY_PATTERNS = (static_shapes.PASS, fold_constants.PASS)


def matching(model: ir.Model, context: Context, rewrites: Sequence[Pass]) -> list[Pass]:
    """Those of the rewrites that would change the model. This uses the model up."""
    patterns = [rewrite for rewrite in rewrites if isinstance(rewrite, Pattern)]
    try:
        normalize.standardize(model)
        symbols.forget_stale_shapes(model)
        model = normalize.upgrade_opset(model, min(pattern.opset for pattern in patterns))
        found: list[Pass] = [
            each for each in rewrites if isinstance(each, Preparation) and each.run(model, context)
        ]
    except RouteFailure:
        return []  # The model is still tuned, as it is.
    symbols.annotate(model)
    nodes = list(model.graph.all_nodes())
    return found + [pattern for pattern in patterns if _suits(pattern, nodes, context)]


def _suits(pattern: Pattern, nodes: Sequence[ir.Node], context: Context) -> bool:
    if pattern.needs_one_shape and not context.has_one_shape:
        return False
    matches = (match for match in map(pattern.match, nodes) if match is not None)
    if (first := next(matches, None)) is None:
        return False
    return not pattern.suits or all(pattern.suits(each, context) for each in (first, *matches))


def apply(model: ir.Model, context: Context, rewrites: Sequence[Pass]) -> ir.Model:
    """Return the model with the rewrites applied in their order. This uses the original up."""
    normalize.standardize(model)
    symbols.forget_stale_shapes(model)
    patterns = [rewrite for rewrite in rewrites if isinstance(rewrite, Pattern)]
    model = normalize.upgrade_opset(model, max((pattern.opset for pattern in patterns), default=0))
    needs_sizes = any(p.needs_sizes for p in patterns) and _has_open_sizes(model)
    if static_shapes.PASS in rewrites or needs_sizes or any(p.needs_batch for p in patterns):
        static_shapes.PASS.run(model, context)
    for rewrite in rewrites:
        if isinstance(rewrite, Preparation) and rewrite not in _NEEDED_BY_PATTERNS:
            rewrite.run(model, context)
    if fold_constants.PASS in rewrites or patterns:
        fold_constants.PASS.run(model, context)
    for pattern in patterns:
        if pattern.needs_symbols:
            symbols.annotate(model)
        nodes = list(model.graph.all_nodes())
        for node in nodes if pattern.forwards else reversed(nodes):
            if node.graph is not None and (match := pattern.match(node)) is not None:
                pattern.replace(match)
        normalize.remove_unused(model)
        fold_constants.PASS.run(model, context)
    return model


def _has_open_sizes(model: ir.Model) -> bool:
    shapes = (value.shape for value in model.graph.inputs)
    return any(s is None or not all(isinstance(dim, int) for dim in s[1:]) for s in shapes)
