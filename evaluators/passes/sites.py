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
    return {name: written[name] for name in passes.rewrites() if name in written}


def apply(model: ir.Model, names: Collection[str], context: Context) -> ir.Model:
    """Return the rewritten model. This uses the given one up.

    A name may carry the sites to act at, as a route writes them: `long_kernel=at-3fa9c1`.
    """
    rewrites, limited = [], []
    for name, written in in_order(names).items():
        rewrite, sites = passes.named(name), Sites.parse(written)
        if sites is None:
            rewrites.append(rewrite)
        else:
            limited.append(_Limited(rewrite, sites))
            rewrites.append(limited[-1].pattern)
    model = driver.apply(model, context, rewrites)
    for each in limited:
        each.require_all_met()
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


class _Limited:
    """A rewrite that acts only at some sites, and remembers which kinds it has met."""

    def __init__(self, rewrite: Pass, sites: Sites) -> None:
        if not isinstance(rewrite, Pattern):
            raise RouteFailure(f"{rewrite.name} acts on the whole model. Write {rewrite.name}=on")
        self._whole = rewrite
        self._sites = sites
        self._met: set[str] = set()
        self.pattern = replace(rewrite, match=self._match)

    def require_all_met(self) -> None:
        """Fail the route if it names a site that this model does not have."""
        if absent := sorted(self._sites.kinds - self._met):
            raise RouteFailure(
                f"{self._whole.name} has no site {absent[0]} in this model with these other "
                "rewrites. `tune refine` finds its sites"
            )

    def _match(self, node: ir.Node) -> Any:
        match = self._whole.match(node)
        if match is None:
            return None
        kind = kind_of(node)
        self._met.add(kind)
        return match if kind in self._sites else None
