"""Cuts out the regions where a rewrite could act, each in its form with and without it."""

import shutil
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import onnx_ir as ir

from routetune.evaluators import passes
from routetune.evaluators.analysis import archives, precisions
from routetune.evaluators.analysis.findings import Gap, Piece, Region, Selection, SiteMap, Subject
from routetune.evaluators.analysis.pieces import Cutter
from routetune.evaluators.analysis.steps import Steps, dependents
from routetune.evaluators.data.samples.workload import Workload
from routetune.evaluators.errors import RouteFailure
from routetune.evaluators.model import files, normalize, symbols
from routetune.evaluators.model.specs import Profile
from routetune.evaluators.passes import sites
from routetune.evaluators.passes.base import Context, Pattern
from routetune.evaluators.passes.recipe import Recipe
from routetune.evaluators.passes.transform import before_precision

_MOST_KINDS = 4


@dataclass(frozen=True)
class SiteMapper:
    """Looks for one rewrite's sites in the model of a recipe."""

    source: Path
    recipe: Recipe
    workload: Workload
    name: str
    folder: Path

    def map(self, gaps: Sequence[Gap], least_gap_ms: float, least_kinds: int) -> SiteMap:
        """List its kinds of site. If there are enough, cut out one of each that has such a gap."""
        pattern = passes.named(self.name)
        if not isinstance(pattern, Pattern):
            return SiteMap(self.name, (), ())
        model = self._model_before(pattern)
        by_kind: dict[str, list[ir.Node]] = defaultdict(list)
        for node in model.graph.all_nodes():
            if pattern.match(node) is not None:
                by_kind[sites.kind_of(node)].append(node)
        if len(by_kind) < least_kinds:
            return SiteMap(self.name, tuple(by_kind), ())
        gap_ms = {kind: _gap_ms(nodes, gaps) for kind, nodes in by_kind.items()}
        # A site within a subgraph cannot be cut out, nor one that only constants lead to.
        from_data, _ = dependents(model.graph, self.workload.info)
        firsts = {
            kind: node
            for kind, nodes in by_kind.items()
            for node in reversed(nodes)
            if gap_ms[kind] >= least_gap_ms and from_data.intersection(node.outputs)
        }
        far = sorted(firsts, key=lambda kind: -gap_ms[kind])[:_MOST_KINDS]
        anchors = [firsts[kind] for kind in far]
        regions = []
        for kind, anchor, piece in zip(
            far, anchors, self._cut(model, pattern, anchors), strict=True
        ):
            forms = self._write_forms(piece, pattern, str(anchor.name))
            site = kind, sites.describe(anchor), len(by_kind[kind]), gap_ms[kind]
            regions.append(Region(self.name, *site, piece.inputs, piece.profiles, *forms))
        return SiteMap(self.name, tuple(by_kind), regions)

    def _others(self, *, earlier: bool) -> list[str]:
        """The recipe's rewrites that are applied before this one, or else after it."""
        order = list(passes.rewrites())
        place = order.index(self.name)
        names = order[:place] if earlier else order[place + 1 :]
        return [each for each in self.recipe.rewrites if each.partition("=")[0] in names]

    def _model_before(self, pattern: Pattern) -> ir.Model:
        """The model as the pattern would meet it."""
        earlier = ["fold_constants", *self._others(earlier=True)]
        if pattern.needs_sizes:
            earlier.append("static_shapes")
        opset = max(self.recipe.opset, pattern.opset)
        recipe = replace(self.recipe, rewrites=tuple(earlier), barriers=(), opset=opset)
        model = before_precision(self.source, recipe, self.workload)
        if pattern.needs_symbols:
            symbols.annotate(model)
        return model

    def _cut(self, model: ir.Model, pattern: Pattern, anchors: Sequence[ir.Node]) -> list[Piece]:
        if not anchors:
            return []
        touched = [_touched(model, pattern, str(anchor.name)) for anchor in anchors]
        whole = self.folder / "whole" / "model.onnx"
        whole.parent.mkdir(parents=True)
        files.save(model, whole)
        profiles = self.workload.info.profiles
        heaviest = max(range(len(profiles)), key=lambda number: profiles[number].weight)
        sample, values = self.workload.timed_index(heaviest), whole.with_name("values")
        cutter = Cutter(Subject(whole, whole, self.workload, sample, heaviest, False, values))
        selections = [_with_neighbours(cutter.steps, names) for names in touched]
        cutter.record(selections, mark_all=False)
        pieces = [
            cutter.cut(selection, self.folder / str(number), mark_all=False)
            for number, selection in enumerate(selections)
        ]
        shutil.rmtree(whole.parent)
        return pieces

    def _write_forms(self, piece: Piece, pattern: Pattern, anchor: str) -> tuple[Path, Path]:
        """The piece without the rewrite and with it, both with all the rest of the recipe."""
        shapes = {name: array.shape for name, array in archives.read(piece.inputs).items()}
        context = Context(piece.profiles[0] if piece.profiles else Profile(shapes, shapes, shapes))
        paths = piece.model.with_name("plain.onnx"), piece.model.with_name("rewritten.onnx")
        for path in paths:
            model = sites.apply(files.load(piece.model), ["fold_constants"], context)
            if path is paths[1]:
                _apply_at(model, pattern, anchor)
            model = sites.apply(model, ["fold_constants", *self._others(earlier=False)], context)
            precisions.convert(model, self.recipe)
            files.save(model, path)
        return paths


def _gap_ms(anchors: Sequence[ir.Node], gaps: Sequence[Gap]) -> float:
    """Of the layers that cover these nodes, or those that a rewrite wrote and named after them."""
    prefixes = tuple(f"{node.name}/" for node in anchors)
    return sum(gap.ms for gap in gaps if any(f"{n}/".startswith(prefixes) for n in gap.nodes))


def _apply_at(model: ir.Model, pattern: Pattern, anchor: str) -> None:
    if pattern.needs_symbols:
        symbols.annotate(model)
    match = next((pattern.match(node) for node in model.graph if node.name == anchor), None)
    if match is None:
        raise RouteFailure(f"{pattern.name} does not match once '{anchor}' is cut out")
    pattern.replace(match)
    normalize.remove_unused(model)


def _touched(model: ir.Model, pattern: Pattern, anchor: str) -> set[str]:
    """The node at one site, and those that the rewrite would remove, rewire or mark there."""

    def wiring(each: ir.Model) -> set[tuple[str | None, ...]]:
        inputs = {node: (v.name if v else None for v in node.inputs) for node in each.graph}
        return {(node.name, node.doc_string, *names) for node, names in inputs.items()}

    changed = model.clone()
    _apply_at(changed, pattern, anchor)
    return {anchor, *(str(name) for name, *_ in wiring(model) - wiring(changed))}


def _with_neighbours(steps: Steps, nodes: set[str]) -> Selection:
    """The steps next to a region stay with it, since a runtime may fuse them with it."""
    inner = tuple(number for number, step in enumerate(steps.all) if step.node.name in nodes)
    made = set(steps.made_by(inner))
    before = (steps.maker[name] for name in steps.inputs_of(inner) if name in steps.maker)
    after = (number for number, step in enumerate(steps.all) if step.reads & made)
    return tuple(sorted({*before, *inner, *after}))
