"""What a route means today: the recipe for its model, its builder and its runs."""

from dataclasses import dataclass, replace

from routetune.evaluators import passes
from routetune.evaluators.backends.base import Backend, Machine
from routetune.evaluators.model.specs import UPGRADED_OPSET, ModelInfo
from routetune.evaluators.passes.recipe import Recipe
from routetune.routes.knobs import KERNELS, Catalog, Stage
from routetune.routes.route import Route


def asks_for_repair(route: Route) -> bool:
    """Whether its precision is one that leaves out the nodes which break the gate."""
    return route.get("precision") in passes.repaired_forms().values()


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
        kernels = self._kernels(route)
        brought = {*route, *fusion.rewrites, *kernels}
        rewrites = [name for name in self.model.rewrites if name in brought]
        rewrites = [n if route.get(n, "on") == "on" else f"{n}={route[n]}" for n in rewrites]
        written = self.catalog.value(route, "precision")
        precision = next(p for p in passes.precisions().values() if written in (p.name, p.repaired))
        has_base = precision.quantizes and "float_base" in self.catalog.knobs
        options = {**fusion.options, **self.catalog.options(route, Stage.BUILD)}
        recipe = Recipe(
            tuple(rewrites),
            precision.name,
            self.catalog.value(route, "float_base") if has_base else "fp32",
            cpu=self.backend.device == "cpu",
            opset=UPGRADED_OPSET if self.model.opset < self.backend.oldest_opset else 0,
            build_options={**options, KERNELS: "on"} if kernels else options,
            run_options={**fusion.run_options, **self.catalog.options(route, Stage.RUN)},
        )
        return _with_calibration(recipe, route) if precision.calibrated else recipe

    def _kernels(self, route: Route) -> list[str]:
        """Those that the route names, and with `kernels=on` all on offer that usually help."""
        knobs = (knob for knob in self.catalog.knobs.values() if knob.is_kernel)
        likely = {k.name: k.usually_helps and k.name not in self.catalog.refusals for k in knobs}
        return [name for name in likely if name in route or (likely[name] and KERNELS in route)]


def _with_calibration(recipe: Recipe, route: Route) -> Recipe:
    return replace(
        recipe,
        calibration=route.get("calibration", recipe.calibration),
        smoothing=route.get("smoothing") == "on",
        per_channel=route.get("weight_scales") != "tensor",
    )
