"""The plan: everything that is settled before the first trial."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

from routetune.configs.settings import Settings
from routetune.evaluators.backends.base import Backend, Machine
from routetune.evaluators.backends.catalog import catalog
from routetune.evaluators.backends.timing import Window
from routetune.evaluators.gate.criteria import Criteria
from routetune.evaluators.model.specs import ModelInfo
from routetune.routes import expression, strategies
from routetune.routes.fixed import notes_on_fixed, with_fixed
from routetune.routes.knobs import Catalog
from routetune.routes.route import DEFAULT_ROUTE, Route
from routetune.routes.space import Space
from routetune.routes.strategies.base import Outcome, Search, in_order
from routetune.routes.strategies.rebuilds import with_rebuilds
from routetune.routes.strategies.replay import replay
from routetune.search import finals
from routetune.search.objective import Objective
from routetune.storage.sweep_record import Identity, WarmStart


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
        return self.offered(keep_refused=True)

    def offered(self, *, keep_refused: bool = False) -> Catalog:
        """The knobs for this model, machine and gate, under `--fixed`."""
        how = {"keep_refused": keep_refused, "is_scored": bool(self.settings.score)}
        offered = catalog(self.backend, self.machine, self.model, **how)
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
        """Whether the search ends by moving rewrites to the sites where they win.

        That takes as long as the rest, and seldom gains 1%, so only a budget pays for it.
        """
        is_default = self.settings.routes is None and self.strategy == "ablation"
        has_time = self.settings.budget_s is not None
        return is_default and has_time and not self.model.is_large and self.model.is_one_call

    @property
    def precisions(self) -> set[str]:
        """The values of `precision` that the routes can have."""
        if self.listed is not None:
            return {route["precision"] for route in self.listed if "precision" in route}
        return set(self.space.values("precision"))

    @property
    def request(self) -> object:
        """What is asked. Limits on time and resources are no part of it."""
        settings = self.settings
        routes = [[(a.knob.name, a.choices) for a in each.axes] for each in self.space.products]
        search = (routes, settings.routes is None, settings.search, self.listed)
        aims = (self.criteria, self.objective, settings.max_memory_bytes, self.catalog.fixed)
        return self.model.profiles, search, aims, settings.task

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


class WholePlan(Plan):
    """That of a model in parts. Its routes are for the parts' own sweeps, and it builds nothing."""

    @property
    def times_kernels(self) -> bool:
        return False

    @property
    def notes_on_the_builder(self) -> list[str]:
        return []

    @property
    def request(self) -> object:
        settings = self.settings
        return self.criteria, settings.routes, settings.search, dict(settings.fixed)

    def planned_trials(self) -> None:
        """That depends on whether the parts' winners pass together."""

    def fewest_trials(self) -> int:
        """The default route, and the parts' winners."""
        return 2


def plan_class(model: ModelInfo) -> type[Plan]:
    """The kind of plan that a model has."""
    return WholePlan if model.parts else Plan


def _least_round(settings: Settings) -> Window:
    """The timing that was asked for, shared among the fewest rounds that the finals play."""
    rounds = min(finals.LOOKS)
    return Window(
        warm_up_ms=1000 * (settings.warm_up_s or 0),
        timed_ms=1000 * (settings.min_time_s or 0) / rounds,
        least_calls=math.ceil((settings.min_calls or 0) / rounds),
    )
