"""Applies rewrites by name, each everywhere or at only some of the places where it matches."""

import hashlib
from collections.abc import Collection
from dataclasses import replace
from typing import Any

import onnx_ir as ir

from routetune.evaluators import passes
from routetune.evaluators.errors import RouteFailure
from routetune.evaluators.model import graph
from routetune.evaluators.passes import driver
from routetune.evaluators.passes.base import Context, Pass, Pattern
from routetune.routes.sites import KIND_DIGITS, Sites


def in_order(names: Collection[str]) -> dict[str, str]:
    """These rewrites in the order of application, each with the sites that are written with it."""
    written = {name: value for name, _, value in (each.partition("=") for each in names)}
    if gone := written.keys() - passes.rewrites().keys():
        raise RouteFailure(f"this version has no rewrite {min(gone)}. Sweep the model again")
    return {name: written[name] for name in passes.rewrites() if name in written}


def apply(model: ir.Model, names: Collection[str], context: Context) -> ir.Model:
    """Return the rewritten model. This uses the given one up.

    A name may carry the sites to act at, as a route writes them: `long_kernel=at-3fa9c1`.
    """
    rewrites = []
    unmet: dict[str, set[str]] = {}
    for name, written in in_order(names).items():
        rewrite = passes.named(name)
        if (sites := Sites.parse(written)) is not None:
            unmet[name] = set(sites.kinds)
            rewrite = _limited(rewrite, sites, unmet[name])
        rewrites.append(rewrite)
    model = driver.apply(model, context, rewrites)
    for name, kinds in unmet.items():
        if kinds:
            raise RouteFailure(
                f"{name} has no site {min(kinds)} in this model with these other "
                "rewrites. `tune refine` finds its sites"
            )
    return model


def describe(node: ir.Node) -> str:
    """A site by the node that it was matched at: its operator, and its shapes but for the batch.

    A bias is left out, since folding may add one.
    """
    operands = [value for value in node.inputs[:2] if value and (graph.rank(value) or 0) > 1]
    return f"{node.op_type} {', '.join(map(_shape, operands))} -> {_shape(node.outputs[0])}"


def kind_of(node: ir.Node) -> str:
    """What a route calls this site, and every other that is described alike."""
    return hashlib.sha256(describe(node).encode()).hexdigest()[:KIND_DIGITS]


def _shape(value: ir.Value) -> str:
    dims = [str(dim) if isinstance(dim, int) else "?" for dim in value.shape or ()]
    if dims and value.const_value is None:
        dims[0] = "N"
    return "x".join(dims) or "?"


def _limited(rewrite: Pass, sites: Sites, unmet: set[str]) -> Pattern:
    """The rewrite, acting only at these sites. It takes each kind that it meets out of `unmet`."""
    if not isinstance(rewrite, Pattern):
        raise RouteFailure(f"{rewrite.name} acts on the whole model. Write {rewrite.name}=on")

    def match(node: ir.Node) -> Any:
        if (found := rewrite.match(node)) is None:
            return None
        kind = kind_of(node)
        unmet.discard(kind)
        return found if kind in sites else None

    return replace(rewrite, match=match)
