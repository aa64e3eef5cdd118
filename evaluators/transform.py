"""Turns the user's model into a route's: graph rewrites first, then precision."""

import hashlib
import json
from pathlib import Path

import onnx_ir as ir
import portalocker
from onnx_ir.passes import common

from routetune.evaluators import rewrites
from routetune.evaluators.errors import RouteFailure
from routetune.evaluators.model import files, optional_inputs
from routetune.evaluators.precision import dynamic, floats, quantize, ranges, suspects, weight_only
from routetune.evaluators.precision.repair import Suspect
from routetune.evaluators.recipe import DYNAMIC, WEIGHT_BITS, Recipe
from routetune.evaluators.rewrites import barriers, normalize, slot_mask
from routetune.evaluators.samples.workload import Part, Workload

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
        measured = _calibrate(model, recipe, workload)
        quantize.quantize(model, recipe, measured)
    elif recipe.precision == DYNAMIC:
        dynamic.quantize(model, keep)
    elif recipe.quantizes:
        weight_only.quantize(model, WEIGHT_BITS[recipe.precision], cpu=recipe.cpu)
    if recipe.quantizes:
        narrow, keep = recipe.float_base, set()
    if narrow in floats.TYPES:
        keep.update(str(n.name) for n in model.graph.all_nodes() if n.op_type in recipe.refused)
        floats.narrow(model, narrow, keep)
    common.NameFixPass()(model)
    optional_inputs.attach_defaults(model, workload.info.inputs)
    return model


def find_suspects(source: Path, recipe: Recipe, workload: Workload) -> list[Suspect]:
    """The nodes that a repair of this recipe may change, most likely first."""
    model = before_precision(source, recipe, workload)
    normalize.infer_shapes(model)
    if recipe.is_8_bit:
        return suspects.for_8_bits(model, _calibrate(model, recipe, workload))
    samples = [workload.inputs(index) for index in workload.spread(_SUSPECT_SAMPLES, Part.TUNING)]
    if recipe.precision == DYNAMIC:
        return suspects.for_dynamic(model, samples, workload.info.plugins)
    wide = suspects.for_fp16(model, samples, workload.info.plugins)
    return wide if recipe.cpu else wide + suspects.for_barriers(model)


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
    model = rewrites.apply(normalize.upgrade_opset(model, opset), names, workload.info.profile)
    if recipe.barriers:
        barriers.put_after_named(model, set(recipe.barriers))
    return model


def _calibrate(model: ir.Model, recipe: Recipe, workload: Workload) -> ranges.Ranges:
    """Ranges are kept with the workload, since every step of a repair needs the same ones."""
    values = quantize.observed(model)
    if not values:
        raise RouteFailure("the model has no fp32 Conv, Gemm or MatMul with weights to quantize")
    key = hashlib.sha256(repr((recipe.rewrites, [v.name for v in values])).encode()).hexdigest()
    path = workload.folder / f"ranges.{key[:16]}.json"
    # int8 and fp8 start together, and one can measure for both.
    with portalocker.Lock(path.with_suffix(".lock"), flags=portalocker.LOCK_EX):
        if not path.exists():
            if not (samples := workload.calibration()):
                raise RouteFailure("there are no samples to calibrate on; give --calibration")
            measured = ranges.measure(model, values, samples, workload.info.plugins)
            path.with_suffix(".draft").write_text(json.dumps(measured))
            path.with_suffix(".draft").replace(path)
    return {name: (low, high) for name, (low, high) in json.loads(path.read_text()).items()}
