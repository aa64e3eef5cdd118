"""Takes a route through rewrite, build and gate, doing each distinct piece of work once."""

import shutil
from collections.abc import Hashable, Sequence
from dataclasses import asdict, replace
from typing import Any, TypeVar, cast

import routetune
from routetune.evaluators.recipe import Recipe
from routetune.evaluators.results import Accuracy
from routetune.search.rig import Rig
from routetune.search.setup import digest
from routetune.storage.records import Build, Trial
from routetune.workers import device_jobs, jobs
from routetune.workers.flows import Flow, gather, step
from routetune.workers.tasks import Task, TaskFailure

T = TypeVar("T")

# A back end may name only one refused operator at a time.
_MOST_REFUSALS = 24


class Stages:
    def __init__(self, rig: Rig) -> None:
        self._rig = rig
        self._models: dict[Hashable, jobs.Rewritten] = {}
        self._gates: dict[Hashable, tuple[Accuracy, list[str]]] = {}
        self._first_gate: dict[str, Task[Any]] = {}
        self._refused: dict[str, set[str]] = {}
        self._open: dict[Hashable, Trial] = {}
        self.built: set[str] = set()
        """Every engine handed out, those that a repair only tried included."""

    def rewrite(self, trial: Trial, recipe: Recipe) -> Flow[jobs.Rewritten]:
        rig = self._rig
        target = rig.scratch / digest(asdict(recipe))[:16] / "model.onnx"
        job = jobs.Rewrite(rig.setup.model, recipe, rig.workload, target)
        model = yield from _once(self._models, rig.task(job, trial, shared_as=recipe))
        self._models[recipe] = self._models.pop(recipe)  # The most recently used goes last.
        return model

    def remake(self, trial: Trial) -> Flow[jobs.Rewritten]:
        """The model that a finished trial's engine was built from."""
        refused = trial.detail.get("refused_operators", ())
        recipe = self._rig.setup.recipe(trial.route, trial.kept_nodes, refused)
        model = yield from self.rewrite(trial, recipe)
        if recipe.cpu and recipe.is_8_bit and model.sha256 != trial.detail["model_sha256"]:
            return (yield from self.rewrite(trial, replace(recipe, float_sums=True)))
        return model

    def build(self, trial: Trial, keep: Sequence[str] = ()) -> Flow[Trial]:
        """Return the trial with its engine. Operators that the back end refuses stay in fp32."""
        recipe = self._rig.setup.recipe(trial.route, keep)
        key = self._key(trial, asdict(recipe))
        build = self._stored(key)
        known = self._refused.setdefault(recipe.precision, set())
        while build is None:
            recipe = replace(recipe, refused=tuple(sorted(known)))
            try:
                build = yield from self._build(trial, recipe, key)
            except TaskFailure as failure:
                news = set(failure.refused_operators) - set(recipe.refused)
                if recipe.precision == "fp32" or not news or len(known) > _MOST_REFUSALS:
                    raise
                known |= news
        self.built.add(build.engine_sha256)
        detail = {**trial.detail, "model_sha256": build.model_sha256}
        if build.refused:
            detail["refused_operators"] = list(build.refused)
        return replace(trial, engine_sha256=build.engine_sha256, detail=detail)

    def gate(self, trial: Trial, kin: Trial | None = None) -> Flow[tuple[Accuracy, list[str]]]:
        """The engine is left open in its worker, ready to be timed."""
        rig, engine = self._rig, self._rig.engine(trial)
        calibrated = rig.setup.recipe(trial.route).is_8_bit
        job = device_jobs.Gate(
            engine, rig.setup.criteria, calibrated, kin.engine_sha256 if kin else None
        )
        task = rig.task(job, trial, seat=engine.key, shared_as=engine.key)
        self._open[engine.key] = trial
        first = self._first_gate.setdefault(engine.sha256, task)
        if first.shared_as != engine.key:
            # The first to open an engine compiles its kernels, and the others find them cached.
            try:
                yield from _once(self._gates, first)
            except TaskFailure:
                self._first_gate.pop(engine.sha256, None)
        return (yield from _once(self._gates, task))

    def open(self, trial: Trial) -> Flow[None]:
        engine = self._rig.engine(trial)
        self._open[engine.key] = trial
        yield self._rig.task(device_jobs.Open(engine), trial, seat=engine.key)

    def tidy(self, keep_open: Trial | None = None) -> None:
        """Close engines, and delete all but the latest rewritten models."""
        rig = self._rig
        spared = rig.engine(keep_open).key if keep_open else None
        closing = {key: self._open.pop(key) for key in list(self._open) if key != spared}
        tasks = [
            rig.task(device_jobs.Close(rig.engine(trial)), trial, seat=key)
            for key, trial in closing.items()
            if rig.executor.is_seated(key)
        ]
        gather(rig.executor, [step(task) for task in tasks])
        for key in closing:
            rig.executor.vacate(key)
        self._first_gate.clear()
        for recipe in list(self._models)[
            : -1 if rig.setup.info.is_large else -max(8, rig.setup.jobs)
        ]:
            if (path := self._models.pop(recipe).path).is_relative_to(rig.scratch):
                shutil.rmtree(path.parent)

    def _build(self, trial: Trial, recipe: Recipe, route_key: str) -> Flow[Build]:
        rig, setup = self._rig, self._rig.setup
        model = yield from self.rewrite(trial, recipe)
        key = self._key(trial, model.sha256)  # Different recipes can give one model.
        if (build := self._stored(key)) is None:
            options, profiles = setup.build_options(trial.route), setup.info.profiles
            job = jobs.BuildEngine(
                setup.backend, model.path, options, profiles, rig.folder.engines, rig.scratch
            )
            task = rig.task(job, trial, shared_as=key, alone=not setup.backend.builds_in_parallel)
            build = Build((yield from step(task)), model.sha256)
        build = replace(build, refused=recipe.refused)
        rig.ledger.save_build((key, route_key), build)
        return build

    def _key(self, trial: Trial, model: object) -> str:
        setup = self._rig.setup
        return digest(
            routetune.__version__, setup.identity, model, setup.build_options(trial.route)
        )

    def _stored(self, key: str) -> Build | None:
        build = self._rig.ledger.build(key)
        return build if build and self._rig.folder.engines.has(build.engine_sha256) else None


def _once(results: dict[Hashable, T], task: Task[Any]) -> Flow[T]:
    if task.shared_as not in results:
        results[task.shared_as] = cast(T, (yield task))
    return results[task.shared_as]
