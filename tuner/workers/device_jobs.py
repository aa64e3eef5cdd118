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
from routetune.evaluators.tasks.itemwise.timing import RequestTimer
from routetune.storage.engines import EngineStore
from routetune.workers.executor import job

# In each round of the finals: a slow engine makes one call with its copies, and a quick one five.
_END_TO_END_CALLS = 5
_END_TO_END_MS = 20

_tasks: dict[Hashable, Task] = {}
_bound: dict[Hashable, int] = {}
"""The profile whose inputs each open engine holds."""
_request_timers: dict[Hashable, RequestTimer] = {}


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

    def warm(self) -> None:
        """Compile each profile's kernels, in turn on the GPU. The long load is outside."""
        self.open()
        with watch.gpu_lock(self.gpu_uuid, exclusive=False):
            for profile in reversed(range(len(self.weights))):
                self.bound(profile)

    def request_timer(self, pass_s: float) -> RequestTimer:
        """What times the call that users make. That leaves other inputs in the engine."""
        if self.key not in _request_timers:
            _request_timers[self.key] = RequestTimer(self.open(), pass_s)
        _bound.pop(self.key, None)
        return _request_timers[self.key]

    def open(self) -> Task:
        if self.key not in _tasks:
            if self.workload.info.is_large and self.backend.device == "cpu":
                close_all()
            _tasks[self.key] = _open_task(self.files, self.workload)
        return _tasks[self.key]


def _open_task(files: Mapping[str, EngineFile], workload: Workload) -> Task:
    return tasks.of(workload.info)(Program.open(files), workload.studied_info, workload.folder)


def close_all() -> None:
    """Make room: a large model's engines are held one at a time."""
    _bound.clear()
    _request_timers.clear()
    while _tasks:
        _tasks.popitem()[1].close()


@job("loading its engine")
def open_engine(engine: Engine) -> None:
    """Loads an engine, and compiles its kernels for every profile."""
    engine.warm()


@job("unloading its engine")
def close_engine(engine: Engine) -> None:
    """Unloads an engine."""
    _bound.pop(engine.key, None)
    _request_timers.pop(engine.key, None)
    if task := _tasks.pop(engine.key, None):
        task.close()


@job("running the gate")
def gate(
    engine: Engine, criteria: Criteria, calibrated: bool, split: Split, kernels_from: str | None
) -> tuple[Accuracy, list[str]]:
    """Checks an engine against the reference. Returns its accuracy, and the program's notes.

    The engine `kernels_from` has most of the same kernels, compiled already.
    """
    from routetune.evaluators.gate import verdict

    if kernels_from is not None:
        engine.store.share_cache(kernels_from, engine.sha256)
    task, workload = engine.open(), engine.workload
    _bound.pop(engine.key, None)
    task.turn = partial(watch.gpu_lock, engine.gpu_uuid, exclusive=False)
    try:
        task.run_ladder()  # As `load` does, so that the gate sees the graphs that users will get.
        accuracy = verdict.check(task, workload, criteria, calibrated=calibrated, split=split)
    finally:
        task.turn = nullcontext  # While it is timed, the coordinator holds the lock.
    engine.warm()
    return accuracy, task.program.notes


@job("being timed")
def time(engine: Engine, window: timing.Window, has_company: bool) -> Timing:
    """Times an engine at each profile. It `has_company` if other processes are on the GPU."""
    weights = engine.weights
    measure = timing.measure_between_others if has_company else timing.measure
    parts = [measure(engine.bound(n), window) for n in range(len(weights))]
    return Mix.of(parts, weights)


@job("being timed")
def time_end_to_end(engine: Engine) -> float:
    """Returns the wall time of a call with its copies, over the profiles."""
    times = []
    for profile in range(len(engine.weights)):
        inputs = engine.workload.timed_inputs(engine.batch, profile)
        call = partial(engine.bound(profile).answer, inputs, profile, as_timed=False)
        first = timing.by_the_clock(call, 1)
        more = min(_END_TO_END_CALLS - 1, int(_END_TO_END_MS / first.elapsed_ms))
        times.append(Timing.joined([first, timing.by_the_clock(call, more)]).median_ms)
    return statistics.fmean(times, engine.weights)


@job("answering the raw samples")
def open_for_requests(engine: Engine, pass_s: float) -> int:
    """Makes the first of the calls that users make. Returns how many items fill a pass."""
    with watch.gpu_lock(engine.gpu_uuid, exclusive=False):
        return engine.request_timer(pass_s).items_in_a_pass


@job("answering the raw samples")
def time_pass(engine: Engine, pass_s: float, items: int) -> dict[str, float]:
    """Returns the figures of the call that users make, on so many of their items."""
    return engine.request_timer(pass_s).one_pass(items)


@job("answering the raw samples")
def size_batches(
    engine: Engine, pass_s: float, max_latency_ms: float | None
) -> tuple[dict[str, float], int | None]:
    """Returns that call's figures over a longer time, and the batch budget that they hold for."""
    timer = engine.request_timer(pass_s)
    budget = timer.best_budget(max_latency_ms)
    return timer.figures(), budget


@job("having its memory measured")
def measure_memory(engine: Engine) -> int:
    """Returns the bytes that opening and running the engine took. Run it in a fresh process."""
    engine.backend.probe()  # The runtime's own start-up is the same for every route.
    before = watch.used_memory_bytes(engine.backend.device)
    for profile in range(len(engine.weights)):
        engine.bound(profile).time(1)
    if engine.workload.info.is_one_call:
        _run_the_largest(engine)
    return max(0, watch.used_memory_bytes(engine.backend.device) - before)


def _run_the_largest(engine: Engine) -> None:
    """ONNX Runtime allocates only what a call needs."""
    workload = engine.workload
    gated = dict(workload.gated())
    index = max(gated, key=lambda i: sum(each.size for each in workload.inputs(i).values()))
    engine.open().answer(workload.inputs(index), gated[index].profiles[0])


@job("being profiled")
def time_layers(
    backend: Backend,
    model: Path,
    options: Options,
    workload: Workload,
    scratch: Path,
    gpu_uuid: str | None,
    kernels: Path | None,
) -> list[Layer]:
    """Builds a model with profiling on, and times its layers at the heaviest profile.

    `kernels` were compiled for the same engine, and may not be on this machine.
    """
    scratch.mkdir()
    if kernels and kernels.exists():
        shutil.copyfile(kernels, scratch / "cache")
    profiles = workload.info.profiles
    heaviest = max(range(len(profiles)), key=lambda number: profiles[number].weight)
    inputs = workload.timed_inputs(_batch(options), heaviest)
    with watch.gpu_lock(gpu_uuid, exclusive=True):
        return backend.layers(model, options, profiles, inputs, heaviest, scratch)


@job("replaying its sample")
def replay(
    files: Mapping[str, EngineFile], options: Options, workload: Workload, criteria: Criteria
) -> tuple[Accuracy, float]:
    """Gates a program from outside the store. Returns its accuracy and its median time."""
    from routetune.evaluators.gate import verdict

    with closing(_open_task(files, workload)) as task:
        accuracy = verdict.check(task, workload, criteria, calibrated=False)
        task.bind(workload, batch=_batch(options))
        # In a new process on a CPU, the first quarter of a second can run at half speed.
        window = timing.Window(warm_up_ms=700, timed_ms=500)
        return accuracy, timing.measure(task, window).median_ms
