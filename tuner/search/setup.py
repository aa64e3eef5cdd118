"""Everything that is settled before the first trial."""

import hashlib
import json
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from routetune.configs.settings import Settings
from routetune.evaluators.backends.base import Backend, Machine, Options
from routetune.evaluators.backends.catalog import catalog, default_routes
from routetune.evaluators.gate.criteria import Criteria
from routetune.evaluators.model.fingerprint import fingerprint, function_files, sources_fingerprint
from routetune.evaluators.model.specs import ModelInfo
from routetune.evaluators.recipe import UPGRADED_OPSET, Recipe
from routetune.routes import expression, strategies
from routetune.routes.knobs import Catalog, Stage
from routetune.routes.route import Route
from routetune.routes.space import Space
from routetune.routes.strategies import classic
from routetune.routes.strategies.base import Search
from routetune.routes.strategies.repairing import REPAIRED
from routetune.search.objective import Objective

_GIB = 1 << 30
_NARROW_TYPE = {twin: plain for plain, twin in REPAIRED.items()}


def digest(*parts: object) -> str:
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()


@dataclass(frozen=True)
class Setup:
    settings: Settings
    backend: Backend
    machine: Machine
    info: ModelInfo
    listed: tuple[Route, ...] | None = None
    """The routes to try, where there is to be no search."""

    @property
    def model(self) -> Path:
        assert self.settings.model is not None
        return self.settings.model

    @cached_property
    def catalog(self) -> Catalog:
        return catalog(self.backend, self.machine, self.info)

    @property
    def routes(self) -> str:
        given = self.settings.routes
        return default_routes(self.catalog, self.settings.objective) if given is None else given

    @cached_property
    def space(self) -> Space:
        return expression.parse(self.routes, self.catalog)

    @cached_property
    def criteria(self) -> Criteria:
        return Criteria.of(self.settings, self.info)

    @property
    def objective(self) -> Objective:
        exempt = tuple(n for n, profile in enumerate(self.info.profiles) if not profile.bounded)
        return Objective(self.settings.objective, self.settings.max_latency_ms, exempt)

    @cached_property
    def identity(self) -> dict[str, Any]:
        """What the measurements hold for. The keys are shown when one has changed."""
        settings, machine, info = self.settings, self.machine, self.info
        return {
            "the model": fingerprint([self.model]),
            "the weight files": fingerprint([self.model.parent / n for n in info.weight_files]),
            "the plugins": fingerprint(list(map(Path, settings.plugins))),
            "the inputs": digest(sources_fingerprint(settings.inputs), info.yielded_sha256),
            "the reference": sources_fingerprint(settings.reference),
            "the calibration samples": sources_fingerprint(settings.calibration),
            "the metric's code": fingerprint(function_files(settings.metric.values())),
            "the shapes": digest(list(map(asdict, info.profiles))),
            "the seed": settings.seed,
            "the runtime": f"{machine.backend} {machine.version}",
            "the device": machine.hardware,
            "the driver": machine.driver,
        }

    def search(self) -> Search:
        if self.listed is not None:
            return classic.listed(self.listed)
        settings = self.settings
        return strategies.start(
            settings.search, self.space, settings.seed, repair=settings.routes is None
        )

    @property
    def request(self) -> str:
        """A hash of what is asked. Limits on time and resources are not part of it."""
        settings = self.settings
        routes = [[(a.knob.name, str(a.choices)) for a in p.axes] for p in self.space.products]
        search = (routes, settings.routes is None, settings.search, repr(self.listed))
        aims = (asdict(self.criteria), asdict(self.objective), settings.max_memory_bytes)
        return digest(search, aims)

    @cached_property
    def jobs(self) -> int:
        """A worker holds several copies of the weights as it rewrites or builds."""
        by_memory = _free_host_bytes() // (_GIB // 2 + 6 * self.info.size_bytes)
        return self.settings.jobs or max(1, min(self.machine.cores, by_memory, self.open_engines))

    @cached_property
    def open_engines(self) -> int:
        """How many may be open at once. Running out anyway costs only a retry."""
        if self.info.is_large:  # Then the peak of memory stays within three times the weights.
            return 1
        free = self.machine.free_device_bytes or _free_host_bytes()
        return max(1, free // (_GIB + 2 * self.info.size_bytes))

    def recipe(self, route: Route, keep: Sequence[str] = (), refused: Sequence[str] = ()) -> Recipe:
        fusion = self.backend.fusion(self.catalog.value(route, "fusion"), self.machine)
        rewrites = (name for name in self.info.rewrites if name in route or name in fusion.rewrites)
        precision = self.catalog.value(route, "precision")
        precision = _NARROW_TYPE.get(precision, precision)
        recipe = Recipe(
            tuple(rewrites),
            precision,
            cpu=self.backend.device == "cpu",
            keep=tuple(sorted(keep)),
            refused=tuple(refused),
            opset=UPGRADED_OPSET if self.info.opset < self.backend.oldest_opset else 0,
        )
        if recipe.quantizes and "float_base" in self.catalog.knobs:
            return replace(recipe, float_base=self.catalog.value(route, "float_base"))
        return recipe

    def repairs_itself(self, route: Route) -> bool:
        return route.get("precision") in _NARROW_TYPE

    def build_options(self, route: Route) -> Options:
        fusion = self.backend.fusion(self.catalog.value(route, "fusion"), self.machine)
        return {**fusion.options, **self.catalog.options(route, Stage.BUILD)}

    def run_options(self, route: Route) -> Options:
        return self.catalog.options(route, Stage.RUN)

    def batch_ratio(self, route: Route) -> float:
        if "batch" not in route:
            return 1.0
        return int(route["batch"]) / int(self.catalog.knobs["batch"].default)


def _free_host_bytes() -> int:
    import psutil

    free = int(psutil.virtual_memory().available)
    limit = Path("/sys/fs/cgroup/memory.max")  # A container sees the host's memory.
    allowed = limit.read_text().strip() if limit.exists() else ""
    return min(free, int(allowed)) if allowed.isdecimal() else free
