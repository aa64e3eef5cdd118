"""Turns the user's model into a route's: graph rewrites first, then precision."""

from collections.abc import Sequence
from pathlib import Path

import onnx_ir as ir
from onnx_ir.passes import common

from routetune.evaluators import passes
from routetune.evaluators.data.samples.workload import Split, Workload
from routetune.evaluators.model import files, normalize, optional_inputs
from routetune.evaluators.model.specs import Decoder, Profile
from routetune.evaluators.model.static_cache import fixed_capacity
from routetune.evaluators.passes import barriers, skipped_padding, slot_mask, static_cache
from routetune.evaluators.passes.precision import (
    dynamic,
    floats,
    layer_errors,
    quantize,
    static_8_bits,
    suspects,
    weight_only,
)
from routetune.evaluators.passes.precision.repair import Suspect
from routetune.evaluators.passes.recipe import Recipe
from routetune.routes.precisions import DYNAMIC, WEIGHT_BITS

# Before this opset, Conv and the pooling operators have no bf16 form.
_BF16_OPSET = 22
_SUSPECT_SAMPLES = 64
_OPSETS = {
    "bf16": _BF16_OPSET,
    **dict.fromkeys(("int8", "fp8"), quantize.OPSET),
    DYNAMIC: dynamic.OPSET,
    **dict.fromkeys(WEIGHT_BITS, weight_only.OPSET),
}


def transform(source: Path, recipe: Recipe, workload: Workload) -> ir.Model:
    """Return the model that the recipe describes."""
    if recipe.changes_nothing and not workload.info.needs_clean_copy:
        return files.load(source)
    model = before_precision(source, recipe, workload)
    narrow = recipe.precision
    keep = {*recipe.keep, *map(barriers.name_after, recipe.keep)}
    if recipe.is_8_bit:
        static_8_bits.apply(model, recipe, workload)
    elif recipe.precision == DYNAMIC:
        dynamic.quantize(model, keep, fine=recipe.fine_weights)
    elif recipe.quantizes:
        weight_only.quantize(model, WEIGHT_BITS[recipe.precision], cpu=recipe.cpu)
    if recipe.quantizes:
        narrow, keep = recipe.float_base, set()
    if narrow in floats.TYPES:
        keep.update(str(n.name) for n in model.graph.all_nodes() if n.op_type in recipe.refused)
        floats.narrow(model, narrow, keep)
    if decoder := workload.info.decoder:
        _finish_static_cache(model, recipe, decoder, workload.info.profiles)
    common.NameFixPass()(model)
    optional_inputs.attach_defaults(model, workload.info.inputs)
    return model


def find_suspects(source: Path, recipe: Recipe, workload: Workload) -> list[Suspect]:
    """The nodes that a repair of this recipe may change, most likely first."""
    model = before_precision(source, recipe, workload)
    normalize.infer_shapes(model)
    if recipe.is_8_bit:
        return static_8_bits.find_suspects(model, recipe, workload)
    if recipe.precision == DYNAMIC:
        products = [layer.node for layer in dynamic.layers(model)]
        return layer_errors.ranked(model, products, _quantize_dynamically, recipe, workload)
    samples = [workload.inputs(index) for index in workload.spread(_SUSPECT_SAMPLES, Split.TUNING)]
    wide = suspects.for_fp16(model, samples, workload.info.plugins)
    return wide if recipe.cpu else wide + suspects.for_barriers(model)


def _quantize_dynamically(model: ir.Model, recipe: Recipe) -> None:
    dynamic.quantize(model, recipe.keep, fine=recipe.fine_weights)


def before_precision(source: Path, recipe: Recipe, workload: Workload) -> ir.Model:
    """The recipe's model with its rewrites and barriers, in the types that it was given in."""
    model = files.load(source)
    names = set(recipe.rewrites)
    if recipe.quantizes:  # Weights must be constants, and final, before they are rounded.
        names |= {"fold_constants", "fold_batchnorm"}
    optional_inputs.detach_defaults(model, workload.info.inputs)
    normalize.standardize(model)
    if workload.info.decoder and workload.info.decoder.needs_slot_mask:
        slot_mask.apply(model)
    opset = max(recipe.opset, _OPSETS.get(recipe.precision, 0))
    model = normalize.upgrade_opset(model, opset)
    model = passes.apply(model, names, workload.info.profile, recipe.version)
    if "skip_padding" in names:
        skipped_padding.require_gated(model, workload)
    if recipe.barriers:
        barriers.put_after_named(model, set(recipe.barriers))
    return model


def _finish_static_cache(
    model: ir.Model, recipe: Recipe, decoder: Decoder, profiles: Sequence[Profile]
) -> None:
    """A CPU would copy the slots that attention reads, so there the cache has no spare ones."""
    if decoder.takes_gaps:
        capacity = None if recipe.cpu else fixed_capacity(profiles)
        static_cache.finish(model, capacity, picks_logits=not decoder.last_logits_only)
