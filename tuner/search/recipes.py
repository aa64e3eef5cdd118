"""What a route means today: the recipe for its model, its builder and its runs."""

from dataclasses import dataclass, replace

from routetune.evaluators.backends.base import Backend, Machine
from routetune.evaluators.model.specs import UPGRADED_OPSET, ModelInfo
from routetune.evaluators.passes.recipe import Recipe
from routetune.routes.knobs import Catalog, Stage
from routetune.routes.precisions import DYNAMIC, REPAIRED, WEIGHT_BITS
from routetune.routes.route import Route

_UNREPAIRED = {repaired: plain for plain, repaired in REPAIRED.items()}


def asks_for_repair(route: Route) -> bool:
    """Whether its precision is one that leaves out the nodes which break the gate."""
    return route.get("precision") in _UNREPAIRED


@dataclass(frozen=True)
class Recipes:
    """Writes the recipes of one model's routes, on one back end."""

    backend: Backend
    machine: Machine
    model: ModelInfo
    catalog: Catalog

    def for_route(self, route: Route) -> Recipe:
        """The recipe before any repair, and before the back end has refused any operator."""
        fusion = self.backend.fusion(self.catalog.value(route, "fusion"), self.machine)
        rewrites = [n for n in self.model.rewrites if n in route or n in fusion.rewrites]
        rewrites = [n if route.get(n, "on") == "on" else f"{n}={route[n]}" for n in rewrites]
        precision = self.catalog.value(route, "precision")
        precision = _UNREPAIRED.get(precision, precision)
        float_base = "fp32"
        if precision in ("int8", "fp8", *WEIGHT_BITS) and "float_base" in self.catalog.knobs:
            float_base = self.catalog.value(route, "float_base")
        recipe = Recipe(
            tuple(rewrites),
            precision,
            float_base,
            cpu=self.backend.device == "cpu",
            opset=UPGRADED_OPSET if self.model.opset < self.backend.oldest_opset else 0,
            build_options={**fusion.options, **self.catalog.options(route, Stage.BUILD)},
            run_options={**fusion.run_options, **self.catalog.options(route, Stage.RUN)},
        )
        return _for_cpu_integers(recipe, route) if recipe.cpu else recipe


def _for_cpu_integers(recipe: Recipe, route: Route) -> Recipe:
    if recipe.precision != "int8":
        return replace(recipe, fine_weights=recipe.precision == DYNAMIC)
    return replace(
        recipe,
        fine_weights=True,
        calibration=route.get("calibration", recipe.calibration),
        smoothing=route.get("smoothing") == "on",
        per_channel=route.get("weight_scales") != "tensor",
    )
