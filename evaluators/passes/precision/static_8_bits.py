"""Static 8 bits, step by step: calibrate, smooth, and quantize. Also what a repair should keep."""

from functools import partial

import numpy as np
import onnx_ir as ir

from routetune.evaluators.data.samples.workload import Workload
from routetune.evaluators.model.tensors import Array
from routetune.evaluators.passes.base import Context, Precision
from routetune.evaluators.passes.calibration import calibrating
from routetune.evaluators.passes.calibration.channels import Channels
from routetune.evaluators.passes.precision import (
    floors,
    kept_layers,
    layer_errors,
    quantize,
    smoothing,
    suspects,
)
from routetune.evaluators.passes.precision.repair import Suspect
from routetune.evaluators.passes.recipe import Recipe
from routetune.evaluators.passes.traits import Prior

# A scale changes no kernel's time, so a model that is only timed is not calibrated.
_ANY_RANGE = -8.0, 8.0


def _run(model: ir.Model, context: Context) -> None:
    recipe, workload = context.recipe, context.workload
    if workload is None:
        ranges = {str(value.name): _ANY_RANGE for value in quantize.observed(model)}
        quantize.quantize(model, recipe, ranges)
    elif recipe.cpu:
        _calibrated(model, recipe, workload)(model, recipe)
    else:
        quantize.quantize(model, recipe, calibrating.whole_ranges(model, recipe, workload))


def _suspects(model: ir.Model, context: Context) -> list[Suspect]:
    """On a CPU, the layers that add the most error for their work come first."""
    recipe, workload = context.recipe, context.workload
    assert workload is not None
    if not recipe.cpu:
        return suspects.for_8_bits(model, calibrating.whole_ranges(model, recipe, workload))
    nodes = [layer.node for layer in quantize.layers(model)]
    return layer_errors.ranked(model, nodes, _calibrated(model, recipe, workload), recipe, workload)


def _calibrated(model: ir.Model, recipe: Recipe, workload: Workload) -> layer_errors.Quantize:
    seen = calibrating.by_channel(model, recipe, workload)
    covariances = calibrating.covariances(model, recipe, workload)
    return partial(_quantize, seen=seen, covariances=covariances)


def _quantize(
    model: ir.Model, recipe: Recipe, seen: dict[str, Channels], covariances: dict[str, Array]
) -> None:
    seen = floors.raised(model, seen)
    if recipe.smoothing:
        smoothing.smooth(model, seen, recipe.keep)
    limits = {name: each.range(recipe.calibration) for name, each in seen.items()}
    means = {name: each.means.mean(0) for name, each in seen.items()}
    quantize.quantize(model, recipe, limits, means, _as_smoothed(model, covariances, seen))
    kept_layers.guard(model, recipe.keep)


def _as_smoothed(
    model: ir.Model, covariances: dict[str, Array], seen: dict[str, Channels]
) -> dict[str, Array]:
    result = {}
    for node in model.graph:
        if node.name in covariances and (source := node.inputs[0]):
            covariance, channels = covariances[node.name], seen[str(source.name)]
            divisors = np.broadcast_to(channels.divisors, channels.peaks.shape)
            divisors = np.repeat(divisors, len(covariance) // len(divisors))
            result[node.name] = covariance / np.outer(divisors, divisors)
    return result


# Opset 19 is the first with fp8, and with fp16 scales.
INT8 = Precision(
    name="int8",
    order=520,
    opset=19,
    cpu=Prior.LIKELY,
    native=True,
    quantizes=True,
    calibrated=True,
    repaired="mixed-int8",
    run=_run,
    suspects=_suspects,
)
FP8 = Precision(
    name="fp8",
    order=530,
    opset=19,
    native=True,
    quantizes=True,
    calibrated=True,
    repaired="mixed-fp8",
    run=_run,
    suspects=_suspects,
)
