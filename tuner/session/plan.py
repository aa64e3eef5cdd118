"""The plan: everything that is settled before the first trial."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

from routetune.configs.encoding import digest
from routetune.configs.errors import ConfigError
from routetune.configs.settings import Settings
from routetune.evaluators.backends.base import Backend, Machine
from routetune.evaluators.backends.catalog import catalog, default_routes
from routetune.evaluators.backends.timing import Window
from routetune.evaluators.gate.criteria import Criteria
from routetune.evaluators.gate.thresholds import require_plausible
from routetune.evaluators.model.specs import ModelInfo
from routetune.routes import expression, strategies
from routetune.routes.errors import RouteError
from routetune.routes.fixed import notes_on_fixed, with_fixed
from routetune.routes.knobs import Catalog
from routetune.routes.route import DEFAULT_ROUTE, Route
from routetune.routes.space import Space
from routetune.routes.strategies.base import Outcome, Search, in_order
from routetune.routes.strategies.rebuilds import with_rebuilds
from routetune.routes.strategies.replay import replay
from routetune.search import finals
from routetune.search.objective import Objective
from routetune.session.identity import identity_of
from routetune.session.survey import survey
from routetune.storage.sweep_record import Identity, WarmStart
from routetune.workers.executor import Executor


@dataclass(frozen=True)
class Plan:
    """Settings, with what the model and the machine make of them. It holds nothing open."""

    settings: Settings
    backend: Backend
    machine: Machine
    model: ModelInfo
    criteria: Criteria
    identity: Identity
    workload_name: str
    routes: str
    """The route expression, also where the user gave none."""
    listed: tuple[Route, ...] | None = None
    """The routes to try, where there is to be no search."""
    written_precisions: tuple[str, ...] | None = None
    """Those that may win even if they are calibrated on generated samples. None allows any."""
    warm_starts: tuple[WarmStart, ...] = ()
    """The routes to try before the search."""
    choice_of_backend: str = ""
    """Why this back end was taken, in a sentence."""

    @property
    def model_path(self) -> Path:
        assert self.settings.model is not None
        return self.settings.model

    @cached_property
    def catalog(self) -> Catalog:
        offered = catalog(self.backend, self.machine, self.model, keep_refused=True)
        return with_fixed(offered, self.settings.fixed)

    @property
    def builder_extras(self) -> dict[str, str]:
        """Options for every build that are no part of a recipe: they define no engine."""
        extras = {"verbose": "on"} if self.settings.verbose else {}
        if self.settings.timing_cache and self.times_kernels:
            extras["timing_cache"] = self.settings.timing_cache
        return extras

    @property
    def keeps_timing_caches(self) -> bool:
        """Whether builds use the work folder's caches. Ray's nodes cannot reach those."""
        return self.times_kernels and not (self.settings.timing_cache or self.settings.ray)

    @property
    def notes_on_the_builder(self) -> list[str]:
        """What `--fixed` and `--timing-cache` come to on this back end."""
        notes = notes_on_fixed(self.catalog, self.settings.fixed)
        if "timing_cache" in self.builder_extras:
            notes.append("All routes share the timing cache, which can hide a knob's effect.")
        elif self.settings.timing_cache:
            notes.append(
                f"The timing cache is neither read nor written: {self.backend.name} times no "
                "kernels as it builds."
            )
        return notes

    @property
    def times_kernels(self) -> bool:
        """Whether the builder picks kernels by timing them, so that its builds do not repeat."""
        return not self.backend.builds_in_parallel

    @cached_property
    def space(self) -> Space:
        return expression.parse(self.routes, self.catalog)

    @cached_property
    def objective(self) -> Objective:
        exempt = tuple(n for n, profile in enumerate(self.model.profiles) if not profile.bounded)
        batch = self.catalog.knobs.get("batch")
        return Objective(
            self.settings.objective,
            self.settings.max_latency_ms,
            exempt,
            int(batch.default) if batch else 1,
            _least_round(self.settings),
        )

    @property
    def strategy(self) -> str:
        """The name of the strategy that runs."""
        if self.listed is not None:
            return self.settings.search
        is_default_space = self.settings.routes is None
        return strategies.resolve(
            self.settings.search, self.space, is_default_space=is_default_space
        )

    @property
    def refines(self) -> bool:
        """Whether the search ends by moving rewrites to the sites where they win."""
        is_default = self.settings.routes is None and self.strategy == "ablation"
        return is_default and not self.model.is_large and not self.model.decoder

    @property
    def precisions(self) -> set[str]:
        """The values of `precision` that the routes can have."""
        if self.listed is not None:
            return {route["precision"] for route in self.listed if "precision" in route}
        return set(self.space.values("precision"))

    def search(self, strategy: str | None = None, seed: int | None = None) -> Search:
        """Begin the search, or one of the same space by another strategy."""
        if self.listed is not None and strategy is None:
            return in_order(self.listed)
        name = strategy or self.settings.search
        search = strategies.start(
            name,
            self.space,
            self.settings.seed if seed is None else seed,
            repair=self.settings.routes is None,
        )
        return with_rebuilds(search) if name == "auto" and self.times_kernels else search

    def listing(self, routes: Sequence[str]) -> "Plan":
        """The same plan, to try just these routes."""
        parsed = (expression.parse_route(route, self.catalog) for route in routes)
        return replace(self, listed=tuple(parsed), written_precisions=None)

    def planned_trials(self) -> int | None:
        """How many trials there will be, where that is known before they run."""
        if self.listed is not None:
            planned: int | None = len({DEFAULT_ROUTE, *self.listed})
        else:
            planned = strategies.planned_count(self.strategy, self.space)
            if planned and all(product.start != DEFAULT_ROUTE for product in self.space.products):
                planned += 1
        return min(filter(None, [planned, self.settings.max_trials]), default=None)

    def fewest_trials(self) -> int:
        """How many trials there will be. For a search that adapts, if no knob were to matter."""
        planned = self.planned_trials()
        if planned and (self.listed is not None or strategies.named(self.strategy).schedule):
            return planned
        return len(replay(self.search(), lambda route: Outcome(1.0, eligible=True), most=planned))


def _least_round(settings: Settings) -> Window:
    """The timing that was asked for, shared among the fewest rounds that the finals play."""
    rounds = min(finals.LOOKS)
    return Window(
        warm_up_ms=1000 * (settings.warm_up_s or 0),
        timed_ms=1000 * (settings.min_time_s or 0) / rounds,
        least_calls=math.ceil((settings.min_calls or 0) / rounds),
    )


def new_criteria(settings: Settings, model: ModelInfo) -> Criteria:
    """The gate for a new sweep. A stored one keeps its own, even if it would be refused here."""
    criteria = Criteria.of(settings, model)
    require_plausible(criteria)
    return criteria


def make_plan(
    settings: Settings,
    executor: Executor,
    *,
    must_run: bool = True,
    known: dict[Backend, Machine] | None = None,
    after: Backend | None = None,
    criteria: Criteria | None = None,
) -> Plan:
    """Read the model, choose a back end, and check the whole request. Nothing is written.

    `criteria` is an earlier sweep's gate, to keep. The other keywords are those of `survey`.
    """
    if settings.model is None:
        raise ConfigError("No model is given. Name an ONNX file, as in `tune sweep model.onnx`.")
    expression.check_limits(settings.routes or "")
    found = survey(settings, executor, must_run=must_run, known=known, after=after)
    assert found.model is not None
    offered = with_fixed(catalog(found.backend, found.machine, found.model), settings.fixed)
    routes = settings.routes
    if routes is None:
        routes = default_routes(offered, settings.objective)
    space = expression.parse(routes, offered)
    strategies.resolve(settings.search, space)  # It refuses a search that could never end.
    if settings.objective != "throughput" and any(knob.name == "batch" for knob in space.knobs):
        raise RouteError("`batch` changes the work in a call. Add --objective throughput.")
    identity = identity_of(settings, found.machine, found.model)
    return Plan(
        settings,
        found.backend,
        found.machine,
        found.model,
        criteria or new_criteria(settings, found.model),
        identity,
        digest(identity, found.model.profiles)[:16],
        routes,
        written_precisions=tuple(space.values("precision", written_out=True)),
        choice_of_backend=found.why,
    )
