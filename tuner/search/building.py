"""Builds engines, each distinct one once in a work folder."""

from collections import defaultdict
from dataclasses import dataclass, replace
from pathlib import Path

import routetune
from routetune.configs.encoding import digest
from routetune.evaluators.backends.base import Backend, Options
from routetune.evaluators.backends.steps.file import plan_count
from routetune.evaluators.model.specs import Profile
from routetune.evaluators.passes.recipe import Recipe
from routetune.search.rewriting import Rewriter
from routetune.search.timing_caches import TimingCaches
from routetune.storage.activity import take_up
from routetune.storage.engines import EngineStore
from routetune.storage.ledger import Build, Ledger
from routetune.storage.trial_record import Trial
from routetune.workers import jobs
from routetune.workers.executor import JobFailure
from routetune.workers.flows import Flow, Workers

# A back end may name only one refused operator at a time.
_MOST_REFUSALS = 24


@dataclass(frozen=True)
class BuildCache:
    """The builds of all the sweeps that share a workload, and so a model and a machine."""

    ledger: Ledger
    engines: EngineStore
    workload_name: str

    def key(self, *made_from: object) -> str:
        return digest(routetune.__version__, self.workload_name, made_from)

    def find(self, key: str) -> Build | None:
        """The build, if its engine is still on disk."""
        build = self.ledger.build(key)
        if build is None:
            return None
        take_up(self.engines.folder / build.engine_sha256)
        return build if self.engines.has(build.engine_sha256) else None

    def add(self, build: Build, *keys: str) -> None:
        self.ledger.save_build(keys, build)


@dataclass(frozen=True)
class BuildSetup:
    """What every build of a sweep has in common."""

    backend: Backend
    profiles: tuple[Profile, ...]
    extras: Options
    """Options that are no part of a recipe: they define no engine."""
    timing_caches: TimingCaches | None
    gpu_uuid: str | None

    def options(self, recipe: Recipe) -> dict[str, str]:
        """All the options for a build of this recipe."""
        options = {**recipe.build_options, **self.extras}
        if self.timing_caches:
            options["own_timing_cache"] = str(self.timing_caches.file_for(recipe.build_options))
        return options


@dataclass
class Builder:
    """Takes a trial with a recipe to one with an engine."""

    workers: Workers
    rewriter: Rewriter
    setup: BuildSetup
    cache: BuildCache
    scratch: Path

    def __post_init__(self) -> None:
        self._refused: dict[str, set[str]] = defaultdict(set)
        """For each precision, the operators that the back end has been seen to lack in it."""
        self.built: set[str] = set()
        """Every engine handed out, those that a repair only tried included."""

    def build(self, trial: Trial) -> Flow[Trial]:
        """Return the trial with its engine. One that was built before gets the same model."""
        assert trial.recipe is not None
        if trial.model_sha256:
            model = yield from self.rewriter.restore(trial)
            build = yield from self._build_model(model, trial.recipe, trial.id)
        else:
            build = yield from self._build_recipe(trial.recipe, trial.id)
        self.built.add(build.engine_sha256)
        return replace(
            trial,
            recipe=replace(trial.recipe, refused=build.refused),
            model_sha256=build.model_sha256,
            engine_sha256=build.engine_sha256,
            plans=plan_count(self.cache.engines.path(build.engine_sha256)),
        )

    def _build_recipe(self, recipe: Recipe, trial: int) -> Flow[Build]:
        """Operators that the back end refuses stay in fp32, and the build is tried again."""
        key = self.cache.key(replace(recipe, run_options={}))
        if build := self.cache.find(key):
            return build
        refused = self._refused[recipe.precision]
        while True:
            recipe = replace(recipe, refused=tuple(sorted(refused)))
            try:
                model = yield from self.rewriter.rewrite(recipe, trial)
                return (yield from self._build_model(model, recipe, trial, key))
            except JobFailure as failure:
                new = set(failure.refused_operators) - set(recipe.refused)
                if recipe.precision == "fp32" or not new or len(refused) > _MOST_REFUSALS:
                    raise
                refused |= new

    def _build_model(
        self, model: jobs.Rewritten, recipe: Recipe, trial: int, *other_keys: str
    ) -> Flow[Build]:
        options = recipe.build_options
        key = self.cache.key(model.sha256, options)  # Different recipes can give one model.
        if known := self.cache.find(key):
            engine_sha256 = known.engine_sha256
        else:
            job = jobs.build_engine(
                self.setup.backend,
                model.path,
                self.setup.options(recipe),
                self.setup.profiles,
                self.cache.engines,
                self.scratch,
                self.setup.gpu_uuid,
            )
            alone = not self.setup.backend.builds_in_parallel
            engine_sha256 = yield from self.workers.step(job, trial, shared_as=key, alone=alone)
        build = Build(engine_sha256, model.sha256, recipe.refused)
        self.cache.add(build, key, *other_keys)
        return build
