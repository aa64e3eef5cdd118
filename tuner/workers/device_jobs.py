"""Jobs that run an engine. A worker keeps the engines that it opened until it is told not to."""

import shutil
import statistics
from collections.abc import Hashable, Mapping
from contextlib import closing, nullcontext
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from routetune.evaluators import tasks
from routetune.evaluators.backends import timing, watch
from routetune.evaluators.backends.base import Backend, Options
from routetune.evaluators.backends.program import EngineFile, Program
from routetune.evaluators.backends.results import Layer, Mix, Timing
from routetune.evaluators.data.samples.workload import Split, Workload
from routetune.evaluators.gate.accuracy import Accuracy
from routetune.evaluators.gate.criteria import Criteria
from routetune.evaluators.tasks.base import Task
from routetune.storage.engines import EngineStore

_END_TO_END_CALLS = 5

_tasks: dict[Hashable, Task] = {}
_bound: dict[Hashable, int] = {}
"""The profile whose inputs each open engine holds."""


def _batch(options: Options) -> int | None:
    return int(options["batch"]) if "batch" in options else None


def engine_key(sha256: str, options: Options) -> Hashable:
    """What tells one open engine from another."""
    return sha256, *sorted(options.items())


@dataclass(frozen=True)
class Engine:
    """A trial's stored program with its run settings."""

    backend: Backend
    files: Mapping[str, EngineFile]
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

    def bound(self, profile: int = 0) -> Task:
        """The open task, ready to be timed."""
        task = self.open()
        if _bound.get(self.key) != profile:
            task.bind(self.workload, profile, self.batch)
            _bound[self.key] = profile
        return task

    def open(self) -> Task:
        if self.key not in _tasks:
            if self.workload.info.is_large and self.backend.device == "cpu":
                close_all()
            _tasks[self.key] = _open_task(self.files, self.workload)
        return _tasks[self.key]


def _open_task(files: Mapping[str, EngineFile], workload: Workload) -> Task:
    return tasks.of(workload.info)(Program.open(files), workload.info, workload.folder)


def close_all() -> None:
    """Make room: a large model's engines are held one at a time."""
    _bound.clear()
    while _tasks:
        _tasks.popitem()[1].close()


@dataclass(frozen=True)
class Open:
    """Loads an engine, and compiles its kernels for every profile."""

    engine: Engine
    doing = "loading its engine"

    def run(self) -> None:
        # Loading takes turns on the GPU too. The gate's first load is long, and is left outside.
        with watch.gpu_lock(self.engine.gpu_uuid, exclusive=False):
            for profile in reversed(range(len(self.engine.weights))):  # Each compiles its kernels.
                self.engine.bound(profile)


@dataclass(frozen=True)
class Close:
    """Unloads an engine."""

    engine: Engine
    doing = "unloading its engine"

    def run(self) -> None:
        _bound.pop(self.engine.key, None)
        if task := _tasks.pop(self.engine.key, None):
            task.close()


@dataclass(frozen=True)
class Gate:
    """Checks an engine against the reference. Returns its accuracy, and the program's notes."""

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
        task, workload = self.engine.open(), self.engine.workload
        _bound.pop(self.engine.key, None)
        task.turn = partial(watch.gpu_lock, self.engine.gpu_uuid, exclusive=False)
        try:
            accuracy = verdict.check(
                task, workload, self.criteria, calibrated=self.calibrated, split=self.split
            )
        finally:
            task.turn = nullcontext  # While it is timed, the coordinator holds the lock.
        Open(self.engine).run()
        return accuracy, task.program.notes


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
        parts = [measure(self.engine.bound(n), self.window) for n in range(len(weights))]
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
            call = partial(engine.bound(profile).answer, inputs, profile, as_timed=False)
            times.append(timing.by_the_clock(call, _END_TO_END_CALLS).median_ms)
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
            self.engine.bound(profile).time(1)
        if self.engine.workload.info.is_one_call:
            self._run_the_largest()
        return max(0, watch.used_memory_bytes(self.engine.backend.device) - before)

    def _run_the_largest(self) -> None:
        """ONNX Runtime allocates only what a call needs."""
        workload = self.engine.workload
        gated = dict(workload.gated())
        index = max(gated, key=lambda i: sum(each.size for each in workload.inputs(i).values()))
        self.engine.open().answer(workload.inputs(index), gated[index].profiles[0])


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
    """Gates a program from outside the store. Returns its accuracy and its median time."""

    files: Mapping[str, EngineFile]
    options: Options
    workload: Workload
    criteria: Criteria
    doing = "replaying its sample"

    def run(self) -> tuple[Accuracy, float]:
        from routetune.evaluators.gate import verdict

        with closing(_open_task(self.files, self.workload)) as task:
            accuracy = verdict.check(task, self.workload, self.criteria, calibrated=False)
            task.bind(self.workload, batch=_batch(self.options))
            # In a new process on a CPU, the first quarter of a second can run at half speed.
            window = timing.Window(warm_up_ms=700, timed_ms=500)
            return accuracy, timing.measure(task, window).median_ms
