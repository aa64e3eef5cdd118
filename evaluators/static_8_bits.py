"""Static 8 bits, step by step: calibrate, smooth, and quantize. Also what a repair should keep."""

from functools import partial

import onnx_ir as ir

from routetune.evaluators import calibrating, layer_errors
from routetune.evaluators.precision import quantize, smoothing, suspects
from routetune.evaluators.precision.channels import Channels
from routetune.evaluators.precision.repair import Suspect
from routetune.evaluators.recipe import Recipe
from routetune.evaluators.samples.workload import Workload


def apply(model: ir.Model, recipe: Recipe, workload: Workload) -> None:
    """Quantize each layer of a standardised model that the recipe does not keep."""
    if recipe.fine_weights:
        _quantize(model, recipe, calibrating.by_channel(model, recipe, workload))
    else:
        quantize.quantize(model, recipe, calibrating.whole_ranges(model, recipe, workload))


def find_suspects(model: ir.Model, recipe: Recipe, workload: Workload) -> list[Suspect]:
    """On a CPU, the layers that add the most error for their work come first."""
    if not recipe.fine_weights:
        return suspects.for_8_bits(model, calibrating.whole_ranges(model, recipe, workload))
    nodes = [layer.node for layer in quantize.layers(model)]
    seen = calibrating.by_channel(model, recipe, workload)
    return layer_errors.ranked(model, nodes, partial(_quantize, seen=seen), recipe, workload)


def _quantize(model: ir.Model, recipe: Recipe, seen: dict[str, Channels]) -> None:
    if recipe.smoothing:
        seen = dict(seen)
        smoothing.smooth(model, seen, recipe.keep)
    limits = {name: each.range(recipe.calibration) for name, each in seen.items()}
    means = {name: each.means.mean(0) for name, each in seen.items()}
    quantize.quantize(model, recipe, limits, means)
