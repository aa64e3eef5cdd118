"""The engine that `tune compare --baseline` holds a winner against: a sweep's, or a bundle's."""

import shutil
from dataclasses import dataclass
from pathlib import Path

from routetune.configs.atomic import replacing
from routetune.configs.disk import writing
from routetune.configs.errors import ConfigError
from routetune.evaluators.backends.base import Machine
from routetune.evaluators.data.samples.workload import Sample, Workload
from routetune.evaluators.gate.criteria import Criteria
from routetune.evaluators.model.specs import ModelInfo, Profile, describe, show_shape
from routetune.evaluators.passes.recipe import Recipe
from routetune.routes.route import Route
from routetune.runtime.contents import Contents
from routetune.session.plan import Plan
from routetune.session.records import require_one_file
from routetune.session.seal import is_whole
from routetune.storage.engines import EngineStore, with_weights
from routetune.storage.folder import WorkFolder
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
    samples: Workload
    """Those that it was timed on. Their files may be gone."""
    created: float | None = None
    """When its sweep was begun."""

    @classmethod
    def of_sweep(cls, sweep: SweepRecord, winner: Trial, folder: WorkFolder) -> "Baseline":
        require_one_file(sweep)
        assert sweep.plan is not None and winner.engine_sha256 is not None
        folder.engines.intact_files(winner.engine_sha256)
        return cls(
            f"sweep {sweep.id}",
            winner.route,
            Recipe(run_options=winner.run_options),
            winner.engine_sha256,
            sweep.machine,
            sweep.plan.model,
            sweep.plan.criteria.score_name,
            winner.score,
            Workload(folder.workload(sweep.plan.workload), sweep.plan.model),
            sweep.created,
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
        samples = Workload(unpacked, manifest.info)
        samples.finish([Sample("its sample", (0,), (0,))])
        return cls(
            str(path),
            Route(manifest.route),
            Recipe(run_options=manifest.run_settings),
            sha256,
            manifest.machine,
            manifest.info,
            Criteria(manifest.checks, manifest.score).score_name,
            manifest.measurements.get("score"),
            samples,
        )

    @property
    def batch(self) -> int | None:
        """The samples in the call that it was tuned for."""
        return batch_of(self.model, self.route)

    def as_trial(self, id: int, batch: int | None = None) -> Trial:
        """With a `batch`, it is timed on that many rows."""
        options = {**self.recipe.run_options, **({"batch": str(batch)} if batch else {})}
        recipe = Recipe(run_options=options)
        return Trial(id, self.route, recipe=recipe, engine_sha256=self.engine_sha256)

    def require_same_inputs(self, plan: Plan) -> None:
        """Refuse unless it can run on the plan's back end, and takes the same inputs."""
        theirs, ours = (_runtime(machine) for machine in (self.machine, plan.machine))
        if theirs != ours:
            raise self._unlike(f"it runs on {theirs}, and this sweep on {ours}")
        own, other = plan.model, self.model
        if {s.name: s.dtype for s in own.inputs} != {s.name: s.dtype for s in other.inputs}:
            raise self._unlike(f"it takes {describe(other.inputs)}, not {describe(own.inputs)}")
        if len(own.profiles) != len(other.profiles):
            raise self._unlike("it has another number of profiles")

    def require_same_shapes(self, plan: Plan) -> None:
        """Refuse unless it takes the samples that the plan times."""
        for timed, allowed in zip(plan.model.profiles, self.model.profiles, strict=True):
            for name, shape in timed.opt.items():
                elements = timed.values[name][1] if name in timed.values else ()
                if not allowed.holds(name, shape, elements):
                    raise self._unlike(f"it does not take '{name}' at {show_shape(shape)}")

    def takes_all_of(self, model: ModelInfo) -> bool:
        """Whether it takes every batch size that another model's samples may have."""
        own, other = self.model.profile, model.profile
        firsts = (
            (name, shape[:1]) for each in (other.min, other.max) for name, shape in each.items()
        )
        return all(own.min[name][:1] <= first <= own.max[name][:1] for name, first in firsts)

    def samples_at_own_batch(self, ours: Workload) -> Workload | None:
        """Ours, cut or repeated. Failing that its own, if they differ only in their rows."""
        pairs = list(zip(ours.info.profiles, self.model.profiles, strict=True))
        if self.batch and all(_takes_resized(timed, own, self.batch) for timed, own in pairs):
            return ours
        rows_aside = ((a.opt[name][1:], b.opt[name][1:]) for a, b in pairs for name in a.opt)
        is_alike = all(a == b for a, b in rows_aside) and all(
            a.values == b.values for a, b in pairs
        )
        is_stored = len(pairs) == 1 and is_whole(self.samples)
        return self.samples if is_alike and is_stored else None

    def _unlike(self, cause: str) -> ConfigError:
        return ConfigError(
            f"{self.name} cannot be timed beside this sweep: {cause}. Sweep both models with the "
            "same back end and shapes."
        )


def batch_of(model: ModelInfo, route: Route) -> int | None:
    """The samples in a route's timed call: the first input's rows, if all profiles agree."""
    if "batch" in route:
        return int(route["batch"])
    firsts = {next(iter(profile.opt.values()), ())[:1] for profile in model.profiles}
    return next(iter(firsts.pop()), None) if len(firsts) == 1 else None


def _takes_resized(timed: Profile, allowed: Profile, batch: int) -> bool:
    resized = {name: (batch, *timed.opt[name][1:]) for name in timed.batched}
    shapes = {**timed.opt, **resized}.items()
    return bool(resized) and not timed.values and all(allowed.holds(*each) for each in shapes)


def _runtime(machine: Machine) -> str:
    return f"{machine.backend} ({machine.device.partition(':')[0]})"
