"""Gives a precision to a model that is only ever timed."""

import onnx_ir as ir

from routetune.evaluators.model import normalize
from routetune.evaluators.passes.precision import floats, quantize, weight_only
from routetune.evaluators.passes.recipe import Recipe
from routetune.routes.precisions import WEIGHT_BITS

# A scale changes no kernel's time, so nothing is calibrated.
_ANY_RANGE = -8.0, 8.0


def convert(model: ir.Model, recipe: Recipe) -> None:
    """Convert a standardised model as the recipe's own model would be."""
    if recipe.is_8_bit:
        ranges = {str(value.name): _ANY_RANGE for value in quantize.observed(model)}
        quantize.quantize(model, recipe, ranges)
    elif recipe.precision in WEIGHT_BITS and quantize.layers(model):
        weight_only.quantize(model, WEIGHT_BITS[recipe.precision], cpu=recipe.cpu)
    narrow = recipe.float_base if recipe.quantizes else recipe.precision
    if narrow in floats.TYPES:
        refused = [str(node.name) for node in model.graph if node.op_type in recipe.refused]
        floats.narrow(model, narrow, refused if recipe.quantizes else [*refused, *recipe.keep])
    normalize.standardize(model)
