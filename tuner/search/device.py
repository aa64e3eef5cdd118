"""Runs trials' engines on the device, through the workers that hold them open."""

from collections.abc import Hashable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from routetune.evaluators import backends
from routetune.evaluators.backends import watch
from routetune.evaluators.backends.base import Backend, Machine, Options
from routetune.evaluators.backends.program import MAIN, EngineFile
from routetune.evaluators.backends.results import Timing
from routetune.evaluators.backends.timing import Window
from routetune.evaluators.data.samples.workload import Split, Workload
from routetune.evaluators.gate.accuracy import Accuracy
from routetune.evaluators.gate.criteria import Criteria
from routetune.evaluators.gate.scores.stored import can_hold_out
from routetune.search.duplicates import engine_of
from routetune.storage.engines import EngineStore
from routetune.storage.trial_record import Trial
from routetune.workers import device_jobs
from routetune.workers.flows import Flow, Workers


@dataclass
class Device:
    """The device that a sweep measures on. Each engine stays open in one worker until it is closed.

    In the finals, a `process` number puts all of a round's engines in one worker instead.
    """

    workers: Workers
    backend: Backend
    machine: Machine
    engines: EngineStore
    workload: Workload

    def __post_init__(self) -> None:
        self._open: dict[Hashable, Trial] = {}
        self._has_company = False
        self.own_workloads: dict[int, Workload] = {}
        """By trial, for an engine from elsewhere that cannot take this sweep's samples."""

    @property
    def is_cpu(self) -> bool:
        return self.machine.device == "cpu"

    def has_engine(self, trial: Trial) -> bool:
        return self.engines.has_all(trial.stored_engines)

    def can_hold_out(self, calibrated: bool) -> bool:
        """Whether the samples that judge such an engine can be split in two."""
        return can_hold_out(self.workload, calibrated=calibrated)

    def gate(
        self, trial: Trial, criteria: Criteria, split: Split, similar: Trial | None
    ) -> Flow[tuple[Accuracy, list[str]]]:
        """Return the accuracy and the runner's notes. A `similar` engine lends its kernels."""
        assert trial.recipe is not None
        kernels_from = similar.engine_sha256 if similar else None
        job = device_jobs.gate(
            self._engine(trial), criteria, trial.recipe.is_8_bit, split, kernels_from
        )
        return self.workers.step(
            job, trial.id, shared_as=(engine_of(trial), split), **self._place(trial)
        )

    def open(self, trial: Trial, process: int | None = None) -> Flow[None]:
        job = device_jobs.open_engine(self._engine(trial))
        return self.workers.step(job, trial.id, **self._place(trial, process))

    def time(self, trial: Trial, window: Window, process: int | None = None) -> Timing:
        """Time an engine, or raise JobFailure. Hold `exclusive` meanwhile."""
        job = device_jobs.time(self._engine(trial), window, self._has_company)
        flow = self.workers.step(job, trial.id, **self._place(trial, process))
        return self.workers.complete(flow)

    def end_to_end_ms(self, trial: Trial, process: int) -> float:
        """The wall time of a call with its copies, or raise JobFailure."""
        job = device_jobs.time_end_to_end(self._engine(trial))
        flow = self.workers.step(job, trial.id, **self._place(trial, process))
        return self.workers.complete(flow)

    def open_for_requests(self, trial: Trial, pass_s: float, process: int) -> Flow[int]:
        """Return how many of the user's items it answers in about that time."""
        job = device_jobs.open_for_requests(self._engine(trial), pass_s)
        return self.workers.step(job, trial.id, **self._place(trial, process))

    def time_pass(self, trial: Trial, pass_s: float, items: int, process: int) -> dict[str, float]:
        """The figures of the user's own call on so many items, or raise JobFailure."""
        job = device_jobs.time_pass(self._engine(trial), pass_s, items)
        flow = self.workers.step(job, trial.id, **self._place(trial, process))
        return self.workers.complete(flow)

    def size_batches(
        self, trial: Trial, pass_s: float, max_latency_ms: float | None
    ) -> tuple[dict[str, float], int | None]:
        """The figures and the batch budget of the user's own call, or raise JobFailure."""
        job = device_jobs.size_batches(self._engine(trial), pass_s, max_latency_ms)
        self.workers.reset()
        try:
            self.workers.complete(self.open(trial, process=0))
            with self.exclusive():
                return self.workers.complete(
                    self.workers.step(job, trial.id, **self._place(trial, 0))
                )
        finally:
            self.workers.reset()

    def memory_bytes(self, trial: Trial) -> int:
        """What opening and running an engine takes in a fresh process, or raise JobFailure."""
        job = device_jobs.measure_memory(self._engine(trial))
        self.workers.reset()
        try:
            with watch.gpu_lock(self.machine.gpu_uuid, exclusive=False):
                return self.workers.complete(self.workers.step(job, trial.id))
        finally:
            self.workers.reset()

    def close_engines(self, but: Trial | None = None) -> None:
        spared = engine_of(but) if but else None
        closing = {key: self._open.pop(key) for key in list(self._open) if key != spared}
        flows = [
            self.workers.step(device_jobs.close_engine(self._engine(trial)), trial.id, affinity=key)
            for key, trial in closing.items()
            if self.workers.is_bound(key)
        ]
        self.workers.gather(flows)
        for key in closing:
            self.workers.release(key)

    @contextmanager
    def exclusive(self) -> Iterator[None]:
        """Keep this user's other sweeps off the GPU, as far as they take its lock."""
        with watch.gpu_lock(self.machine.gpu_uuid, exclusive=True):
            self._has_company = watch.gpu_state(self.machine, self.workers.live).has_company
            yield

    def disturbances(self) -> list[str]:
        """Notes on what else is using the device. A busy CPU shows only while we have no worker."""
        on_the_cpu = [] if self.workers.live else watch.cpu_disturbances(self.machine)
        return on_the_cpu + self.gpu_disturbances()

    def gpu_disturbances(self) -> list[str]:
        return watch.gpu_state(self.machine, self.workers.live).notes

    def _engine(self, trial: Trial) -> device_jobs.Engine:
        assert trial.engine_sha256 is not None
        return device_jobs.Engine(
            self.backend,
            self._files(trial),
            self.engines,
            trial.engine_sha256,
            trial.run_options,
            self.own_workloads.get(trial.id, self.workload),
            self.machine.gpu_uuid,
        )

    def _files(self, trial: Trial) -> dict[str, EngineFile]:
        def file(backend: Backend, sha256: str, options: Options) -> EngineFile:
            store = self.engines
            return EngineFile(backend, store.path(sha256), options, store.cache_path(sha256))

        files = {}
        for name, part in (trial.parts or {}).items():
            (backend,) = backends.candidates(part.backend, part.device, self.workload.info.plugins)
            files[name] = file(backend, part.sha256, part.run_options)
        return files or {MAIN: file(self.backend, str(trial.engine_sha256), trial.run_options)}

    def _place(self, trial: Trial, process: int | None = None) -> dict[str, Any]:
        if process is not None:
            return {"affinity": process, "one_device": True}
        self._open[engine_of(trial)] = trial
        return {"affinity": engine_of(trial)}
