"""Jobs that run an engine. A worker keeps the engines that it opened until it is told not to."""

import shutil
import statistics
from collections.abc import Hashable
from dataclasses import dataclass
from pathlib import Path

from routetune.evaluators.backends import timing, watch
from routetune.evaluators.backends.base import Backend, Options
from routetune.evaluators.backends.results import Layer, Mix, Timing
from routetune.evaluators.backends.runner import Runner
from routetune.evaluators.data.samples.workload import Split, Workload
from routetune.evaluators.gate.accuracy import Accuracy
from routetune.evaluators.gate.criteria import Criteria
from routetune.evaluators.generation import timed_calls
from routetune.evaluators.generation.request import Request
from routetune.evaluators.model.tensors import Tensors
from routetune.storage.engines import EngineStore

_runners: dict[Hashable, Runner] = {}
_bound: dict[Hashable, int] = {}
"""The profile whose inputs each open engine holds."""


def _batch(options: Options) -> int | None:
    return int(options["batch"]) if "batch" in options else None


def engine_key(sha256: str, options: Options) -> Hashable:
    """What tells one open engine from another."""
    return sha256, *sorted(options.items())


@dataclass(frozen=True)
class Engine:
    """A stored engine with its run settings."""

    backend: Backend
    store: EngineStore
    sha256: str
    options: Options
    workload: Workload
    gpu_uuid: str | None

    @property
    def key(self) -> Hashable:
        return engine_key(self.sha256, self.options)

    @property
    def batch(self) -> int | None:
        return _batch(self.options)

    @property
    def weights(self) -> list[float]:
        return [profile.weight for profile in self.workload.info.profiles]

    def runner(self, profile: int = 0) -> Runner:
        """The open engine, holding the inputs to time."""
        runner = self.open()
        if _bound.get(self.key) != profile:
            runner.bind(self.workload.timed_inputs(self.batch, profile), profile)
            _bound[self.key] = profile
        return runner

    def open(self) -> Runner:
        if self.key not in _runners:
            if self.workload.info.is_large and self.backend.device == "cpu":
                close_all()
            path, cache = self.store.path(self.sha256), self.store.cache_path(self.sha256)
            runner = self.backend.open(path, self.options, cache)
            _runners[self.key] = timed_calls.for_timing(runner, self.workload.info)
        return _runners[self.key]


def close_all() -> None:
    """Make room: a large model's engines are held one at a time."""
    _bound.clear()
    while _runners:
        _runners.popitem()[1].close()


@dataclass(frozen=True)
class Open:
    """Loads an engine, and compiles its kernels for every profile."""

    engine: Engine
    doing = "loading its engine"

    def run(self) -> None:
        # Loading takes turns on the GPU too. The gate's first load is long, and is left outside.
        with watch.gpu_lock(self.engine.gpu_uuid, exclusive=False):
            for profile in reversed(range(len(self.engine.weights))):  # Each compiles its kernels.
                self.engine.runner(profile)


@dataclass(frozen=True)
class Close:
    """Unloads an engine."""

    engine: Engine
    doing = "unloading its engine"

    def run(self) -> None:
        _bound.pop(self.engine.key, None)
        if runner := _runners.pop(self.engine.key, None):
            runner.close()


@dataclass(frozen=True)
class Gate:
    """Checks an engine against the reference. Returns its accuracy, and the runner's notes."""

    engine: Engine
    criteria: Criteria
    calibrated: bool
    split: Split = Split.ALL
    kernels_from: str | None = None
    """An engine that has most of the same kernels, compiled already."""
    doing = "running the gate"

    def run(self) -> tuple[Accuracy, list[str]]:
        from routetune.evaluators.gate import verdict

        if self.kernels_from is not None:
            self.engine.store.share_cache(self.kernels_from, self.engine.sha256)
        runner = self.engine.open()
        _bound.pop(self.engine.key, None)

        def run(inputs: Tensors, profile: int) -> Tensors:
            with watch.gpu_lock(self.engine.gpu_uuid, exclusive=False):
                return runner.infer_as_timed(inputs, profile)

        def generate(requests: list[Request]) -> None:
            assert isinstance(runner, timed_calls.GeneratingRunner)
            with watch.gpu_lock(self.engine.gpu_uuid, exclusive=False):
                runner.loop.finish(requests)

        accuracy = verdict.check(
            run,
            self.engine.workload,
            self.criteria,
            calibrated=self.calibrated,
            split=self.split,
            generate=generate if isinstance(runner, timed_calls.GeneratingRunner) else None,
        )
        Open(self.engine).run()
        return accuracy, runner.notes


@dataclass(frozen=True)
class Time:
    """Times an engine at each profile."""

    engine: Engine
    window: timing.Window
    has_company: bool = False
    """Whether other processes are on the GPU."""
    doing = "being timed"

    def run(self) -> Timing:
        weights = self.engine.weights
        measure = timing.measure_between_others if self.has_company else timing.measure
        parts = [measure(self.engine.runner(n), self.window) for n in range(len(weights))]
        return Mix.of(parts, weights)


@dataclass(frozen=True)
class TimeEndToEnd:
    """Returns the wall time of a call with its copies, over the profiles."""

    engine: Engine
    doing = "being timed"

    def run(self) -> float:
        engine, times = self.engine, []
        for profile in range(len(engine.weights)):
            inputs = engine.workload.timed_inputs(engine.batch, profile)
            times.append(timing.end_to_end_ms(engine.runner(profile), inputs, profile))
        return statistics.fmean(times, engine.weights)


@dataclass(frozen=True)
class MeasureMemory:
    """Returns the bytes that opening and running the engine took. Run it in a fresh process."""

    engine: Engine
    doing = "having its memory measured"

    def run(self) -> int:
        self.engine.backend.probe()  # The runtime's own start-up is the same for every route.
        before = watch.used_memory_bytes(self.engine.backend.device)
        for profile in range(len(self.engine.weights)):
            self.engine.runner(profile).time(1)
        return max(0, watch.used_memory_bytes(self.engine.backend.device) - before)


@dataclass(frozen=True)
class TimeLayers:
    """Builds a model with profiling on, and times its layers at the heaviest profile."""

    backend: Backend
    model: Path
    options: Options
    workload: Workload
    scratch: Path
    gpu_uuid: str | None = None
    kernels: Path | None = None
    """Those that were compiled for the same engine, if they are on this machine."""
    doing = "being profiled"

    def run(self) -> list[Layer]:
        self.scratch.mkdir()
        if self.kernels and self.kernels.exists():
            shutil.copyfile(self.kernels, self.scratch / "cache")
        profiles = self.workload.info.profiles
        heaviest = max(range(len(profiles)), key=lambda number: profiles[number].weight)
        inputs = self.workload.timed_inputs(_batch(self.options), heaviest)
        with watch.build_lock(self.backend, self.gpu_uuid):
            return self.backend.layers(
                self.model, self.options, profiles, inputs, heaviest, self.scratch
            )


@dataclass(frozen=True)
class Replay:
    """Gates an engine from outside the store. Returns its accuracy and its median time."""

    backend: Backend
    engine_file: Path
    cache: Path
    options: Options
    workload: Workload
    criteria: Criteria
    doing = "replaying its sample"

    def run(self) -> tuple[Accuracy, float]:
        from routetune.evaluators.gate import verdict

        runner = self.backend.open(self.engine_file, self.options, self.cache)
        accuracy = verdict.check(
            runner.infer_as_timed, self.workload, self.criteria, calibrated=False
        )
        runner = timed_calls.for_timing(runner, self.workload.info)
        runner.bind(self.workload.timed_inputs(_batch(self.options)))
        # In a new process on a CPU, the first quarter of a second can run at half speed.
        window = timing.Window(warm_up_ms=700, timed_ms=500)
        return accuracy, timing.measure(runner, window).median_ms
