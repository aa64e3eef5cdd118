"""Turns the user's model into a route's: graph rewrites first, then precision."""

from dataclasses import replace
from pathlib import Path

import onnx_ir as ir
from onnx_ir.passes import common

from routetune.evaluators import passes
from routetune.evaluators.data.samples.workload import Workload
from routetune.evaluators.model import files, normalize, optional_inputs
from routetune.evaluators.passes import barriers, decoder, sites
from routetune.evaluators.passes.base import Context, Pass, Precision
from routetune.evaluators.passes.precision.repair import Suspect
from routetune.evaluators.passes.recipe import Recipe

# Weights must be constants, and final, before they are rounded.
_BEFORE_QUANTIZING = ("fold_constants", "fold_batchnorm")


def transform(source: Path, recipe: Recipe, workload: Workload) -> ir.Model:
    """Return the model that the recipe describes."""
    if recipe.changes_nothing and not workload.info.needs_clean_copy:
        return files.load(source)
    model, context = before_precision(source, recipe, workload), _context(recipe, workload)
    convert(model, context)
    for each in _passes(recipe):
        if each.finish:
            each.finish(model, context)
    common.NameFixPass()(model)
    optional_inputs.attach_defaults(model, workload.info.inputs)
    return model


def before_precision(source: Path, recipe: Recipe, workload: Workload) -> ir.Model:
    """The recipe's model with its rewrites and barriers, in the types that it was given in."""
    model, context = files.load(source), _context(recipe, workload)
    optional_inputs.detach_defaults(model, workload.info.inputs)
    normalize.standardize(model)
    decoder.prepare(model, context)
    model = normalize.upgrade_opset(model, max(recipe.opset, _precision(recipe).opset))
    folds = _BEFORE_QUANTIZING if recipe.quantizes else ()
    model = sites.apply(model, [*folds, *recipe.rewrites], context)
    for each in _passes(recipe):
        if each.check:
            each.check(model, context)
    if recipe.barriers:
        barriers.put_after_named(model, set(recipe.barriers))
    return model


def convert(model: ir.Model, context: Context) -> None:
    """Give a standardised model the recipe's precision, and its float base to what that leaves."""
    recipe = context.recipe
    _precision(recipe).run(model, context)
    if recipe.quantizes:
        rest = replace(recipe, precision=recipe.float_base, keep=())
        convert(model, replace(context, recipe=rest))


def find_suspects(source: Path, recipe: Recipe, workload: Workload) -> list[Suspect]:
    """The nodes that a repair of this recipe may change, most likely first."""
    model, suspects = before_precision(source, recipe, workload), _precision(recipe).suspects
    assert suspects is not None
    normalize.infer_shapes(model)
    return suspects(model, _context(recipe, workload))


def _context(recipe: Recipe, workload: Workload) -> Context:
    return Context(workload.info.profile, workload.info, workload, recipe)


def _passes(recipe: Recipe) -> list[Pass]:
    return [*map(passes.named, sites.in_order(recipe.rewrites)), _precision(recipe)]


def _precision(recipe: Recipe) -> Precision:
    found = passes.named(recipe.precision)
    assert isinstance(found, Precision)
    return found
