"""Gives a precision to a model that is only ever timed."""

from dataclasses import replace

import onnx_ir as ir

from routetune.evaluators.model import normalize
from routetune.evaluators.model.specs import Profile
from routetune.evaluators.passes import transform
from routetune.evaluators.passes.base import Context
from routetune.evaluators.passes.precision import quantize
from routetune.evaluators.passes.recipe import Recipe


def convert(model: ir.Model, recipe: Recipe) -> None:
    """Convert a standardised model as the recipe's own model would be."""
    has_products = any(layer.is_plain_product for layer in quantize.layers(model))
    if recipe.quantizes and not (recipe.is_8_bit or has_products):  # It has nothing to round.
        recipe = replace(recipe, precision=recipe.float_base, keep=())
    transform.convert(model, Context(Profile({}, {}, {}), recipe=recipe))
    normalize.standardize(model)
