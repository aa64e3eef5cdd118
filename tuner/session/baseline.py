"""The engine that `tune compare --baseline` holds a winner against: a sweep's, or a bundle's."""

import shutil
from dataclasses import dataclass
from pathlib import Path

from routetune.configs.atomic import replacing
from routetune.configs.disk import writing
from routetune.configs.errors import ConfigError
from routetune.evaluators.backends.base import Machine
from routetune.evaluators.gate.criteria import Criteria
from routetune.evaluators.model.specs import ModelInfo, describe, show_shape
from routetune.evaluators.passes.recipe import Recipe
from routetune.routes.route import Route
from routetune.runtime.contents import Contents
from routetune.session.plan import Plan
from routetune.session.records import require_one_file
from routetune.storage.engines import EngineStore, with_weights
from routetune.storage.sweep_record import SweepRecord
from routetune.storage.trial_record import Trial


@dataclass(frozen=True)
class Baseline:
    """An engine from elsewhere, in this work folder's store."""

    name: str
    route: Route
    recipe: Recipe
    """It has only the run options: the engine is never built again."""
    engine_sha256: str
    machine: Machine
    model: ModelInfo
    score_name: str | None
    score: float | None

    @classmethod
    def of_sweep(cls, sweep: SweepRecord, winner: Trial, store: EngineStore) -> "Baseline":
        require_one_file(sweep)
        assert sweep.plan is not None and winner.engine_sha256 is not None
        store.intact_files(winner.engine_sha256)
        return cls(
            f"sweep {sweep.id}",
            winner.route,
            Recipe(run_options=winner.run_options),
            winner.engine_sha256,
            sweep.machine,
            sweep.plan.model,
            sweep.plan.criteria.score_name,
            winner.score,
        )

    @classmethod
    def of_bundle(cls, path: Path, plan: Plan, scratch: Path, store: EngineStore) -> "Baseline":
        """Unpack the bundle, and move its engine into the store."""
        unpacked, draft = scratch / "bundle", scratch / "baseline"
        with writing(scratch):
            unpacked.mkdir()
            draft.mkdir()
            contents = Contents.unpack(path, unpacked, None, list(map(Path, plan.model.plugins)))
            if contents.parts:
                raise ConfigError(f"{path} holds a model in parts. Give the bundle of one engine.")
            for file in with_weights(contents.engine):
                file.rename(draft / file.name)
            sha256 = store.add(draft / contents.engine.name)
        if contents.kernels.exists() and not store.cache_path(sha256).exists():
            with replacing(store.cache_path(sha256)) as kernels:
                shutil.copyfile(contents.kernels, kernels)
        manifest = contents.manifest
        return cls(
            str(path),
            Route(manifest.route),
            Recipe(run_options=manifest.run_settings),
            sha256,
            manifest.machine,
            manifest.info,
            Criteria(manifest.checks, manifest.score).score_name,
            manifest.measurements.get("score"),
        )

    def as_trial(self, id: int) -> Trial:
        return Trial(id, self.route, recipe=self.recipe, engine_sha256=self.engine_sha256)

    def require_same_work(self, plan: Plan) -> None:
        """Refuse unless it can run on the plan's back end, on the samples that the plan times."""
        theirs, ours = (_runtime(machine) for machine in (self.machine, plan.machine))
        if theirs != ours:
            raise self._unlike(f"it runs on {theirs}, and this sweep on {ours}")
        own, other = plan.model, self.model
        if {s.name: s.dtype for s in own.inputs} != {s.name: s.dtype for s in other.inputs}:
            raise self._unlike(f"it takes {describe(other.inputs)}, not {describe(own.inputs)}")
        if len(own.profiles) != len(other.profiles):
            raise self._unlike("it has another number of profiles")
        for timed, allowed in zip(own.profiles, other.profiles, strict=True):
            for name, shape in timed.opt.items():
                elements = timed.values[name][1] if name in timed.values else ()
                if not allowed.holds(name, shape, elements):
                    raise self._unlike(f"it does not take '{name}' at {show_shape(shape)}")

    def _unlike(self, cause: str) -> ConfigError:
        return ConfigError(
            f"{self.name} cannot be timed beside this sweep: {cause}. Sweep both models with the "
            "same back end and shapes."
        )


def _runtime(machine: Machine) -> str:
    return f"{machine.backend} ({machine.device.partition(':')[0]})"
