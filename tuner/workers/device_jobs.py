"""Jobs that run an engine. A worker keeps the engines that it opened until it is told not to."""

from collections.abc import Hashable
from dataclasses import dataclass
from pathlib import Path

from routetune.evaluators import timing
from routetune.evaluators.backends import watch
from routetune.evaluators.backends.base import Backend, Options, Runner
from routetune.evaluators.metrics import Metric
from routetune.evaluators.model.samples import Tensors
from routetune.evaluators.model.workload import Workload
from routetune.evaluators.results import Accuracy, Layer, Timing
from routetune.storage.engines import EngineStore

_runners: dict[Hashable, Runner] = {}
_ready: set[Hashable] = set()


def engine_key(sha256: str, options: Options) -> Hashable:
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
        return int(self.options["batch"]) if "batch" in self.options else None

    def runner(self) -> Runner:
        """The open engine, holding the inputs to time."""
        runner = self.open()
        if self.key not in _ready:
            runner.bind(self.workload.timed_inputs(self.batch))
            _ready.add(self.key)
        return runner

    def open(self) -> Runner:
        if self.key not in _runners:
            path, cache = self.store.path(self.sha256), self.store.cache_path(self.sha256)
            _runners[self.key] = self.backend.open(path, self.options, cache)
        return _runners[self.key]


@dataclass(frozen=True)
class Open:
    engine: Engine
    doing = "loading its engine"

    def run(self) -> None:
        self.engine.open()
        with watch.turn(self.engine.gpu_uuid, alone=False):
            self.engine.runner()


@dataclass(frozen=True)
class Close:
    engine: Engine
    doing = "unloading its engine"

    def run(self) -> None:
        _ready.discard(self.engine.key)
        if runner := _runners.pop(self.engine.key, None):
            runner.close()


@dataclass(frozen=True)
class Gate:
    """Returns the accuracy, and the runner's notes."""

    engine: Engine
    metric: Metric
    calibrated: bool
    kin: str | None = None
    """An engine that has most of the same kernels, compiled already."""
    doing = "running the gate"

    def run(self) -> tuple[Accuracy, list[str]]:
        from routetune.evaluators import gate

        if self.kin is not None:
            self.engine.store.share_cache(self.kin, self.engine.sha256)
        runner = self.engine.open()
        _ready.discard(self.engine.key)

        def run(inputs: Tensors) -> Tensors:
            with watch.turn(self.engine.gpu_uuid, alone=False):
                return runner.run(inputs)

        accuracy = gate.check(run, self.engine.workload, self.metric, calibrated=self.calibrated)
        Open(self.engine).run()
        return accuracy, runner.notes


@dataclass(frozen=True)
class Time:
    engine: Engine
    visit: timing.Visit
    doing = "being timed"

    def run(self) -> Timing:
        return timing.measure(self.engine.runner(), self.visit)


@dataclass(frozen=True)
class TimeEndToEnd:
    engine: Engine
    doing = "being timed"

    def run(self) -> float:
        inputs = self.engine.workload.timed_inputs(self.engine.batch)
        return timing.end_to_end_ms(self.engine.runner(), inputs)


@dataclass(frozen=True)
class MeasureMemory:
    """Returns the bytes that opening and running the engine took. Run it in a fresh process."""

    engine: Engine
    doing = "having its memory measured"

    def run(self) -> int:
        self.engine.backend.probe()  # The runtime's own start-up is the same for every route.
        before = watch.used_memory_bytes(self.engine.backend.device)
        self.engine.runner().time(1)
        return max(0, watch.used_memory_bytes(self.engine.backend.device) - before)


@dataclass(frozen=True)
class TimeLayers:
    backend: Backend
    model: Path
    options: Options
    workload: Workload
    scratch: Path
    doing = "being profiled"

    def run(self) -> list[Layer]:
        self.scratch.mkdir()
        batch = int(self.options["batch"]) if "batch" in self.options else None
        inputs, profile = self.workload.timed_inputs(batch), self.workload.info.profile
        return self.backend.layers(self.model, self.options, profile, inputs, self.scratch)
