"""Rounds of fresh timing. Each is a new process that times every contender in shuffled order."""

import random
import statistics
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, TypeVar

from routetune.evaluators.backends import watch
from routetune.evaluators.results import Timing
from routetune.search.rig import Rig
from routetune.search.wave import timed
from routetune.storage.records import Trial
from routetune.workers import device_jobs
from routetune.workers.flows import Flow, complete, gather, step
from routetune.workers.tasks import DeviceLostError, Job, TaskFailure

T = TypeVar("T")


class DroppedOut(Exception):
    def __init__(self, trial: Trial, failure: TaskFailure) -> None:
        super().__init__(f"{trial.route}: {failure}")
        self.trial, self.failure = trial, failure


class Rounds:
    def __init__(self, rig: Rig, contenders: Sequence[Trial], say: Callable[[str], None]) -> None:
        self._rig, self._contenders, self._say = rig, contenders, say
        self._shuffler = random.Random(rig.setup.settings.seed)
        self._at_once = max(
            1, min(rig.setup.jobs, rig.setup.open_engines // max(1, len(contenders)))
        )
        self._end_to_end_ms: dict[int, float] = {}
        self.timings: dict[int, list[Timing]] = {trial.id: [] for trial in contenders}
        self.played = 0
        self.notes: list[str] = []

    def play_until(self, rounds: int) -> dict[int, list[float]]:
        """Return each contender's cost in every round so far, or raise DroppedOut."""
        setup = self._rig.setup
        while self.played < rounds:
            self._say(f"Timing afresh: round {self.played + 1} of {rounds}")
            try:
                self._play(range(self.played, min(rounds, self.played + self._at_once)))
            except DeviceLostError:  # All rounds must come from one device.
                self.timings, self.played = {id: [] for id in self.timings}, 0
            except DroppedOut as dropped:
                if self._at_once == 1 or not dropped.failure.out_of_memory:
                    raise
                self._at_once = 1
            finally:
                self._rig.executor.reset()
        return {
            t.id: [
                setup.objective.cost(each, setup.batch_ratio(t.route))
                for each in self.timings[t.id]
            ]
            for t in self._contenders
        }

    def measured(self, trial: Trial) -> Trial:
        """The trial with the figures of these rounds."""
        rounds = self.timings[trial.id]
        median_ms = statistics.median(timing.median_ms for timing in rounds)
        return replace(timed(trial, Timing.joined(rounds)), median_ms=median_ms)

    def to_json(self, trial: Trial) -> dict[str, Any]:
        figures = self.measured(trial)
        return {
            "engine_sha256": trial.engine_sha256,
            "median_ms": figures.median_ms,
            "p99_ms": figures.p99_ms,
            "throughput_qps": figures.throughput_qps,
            "profiles": figures.detail.get("profiles"),
            "end_to_end_ms": self._end_to_end_ms[trial.id],
            "rounds": [_compact(timing) for timing in self.timings[trial.id]],
        }

    def _play(self, seats: range) -> None:
        """Processes start and load side by side. Then each has the device to itself."""
        rig, machine = self._rig, self._rig.setup.machine
        rig.executor.reset()
        if not self.played:
            self.notes += watch.cpu_disturbances(machine) + watch.gpu_disturbances(machine, 0)
        for dropped in gather(rig.executor, [self._load(seat) for seat in seats]):
            if dropped:
                raise dropped
        with watch.gpu_lock(machine.gpu_uuid, exclusive=True):
            for seat in seats:
                self._round(seat)
            self.notes += watch.gpu_disturbances(machine, rig.executor.live_workers)

    def _load(self, seat: int) -> Flow[DroppedOut | None]:
        for trial in self._shuffled():  # Where an engine lands in memory can change its speed.
            try:
                yield self._rig.task(
                    device_jobs.Open(self._rig.engine(trial)), trial, seat=seat, one_device=True
                )
            except TaskFailure as failure:
                return DroppedOut(trial, failure)
        return None

    def _round(self, seat: int) -> None:
        engine, visit = self._rig.engine, self._rig.setup.objective.final
        times = {
            t.id: self._run(device_jobs.Time(engine(t), visit), t, seat) for t in self._shuffled()
        }
        for trial in self._contenders if seat == 0 else ():
            job = device_jobs.TimeEndToEnd(engine(trial))
            self._end_to_end_ms[trial.id] = self._run(job, trial, seat)
        for id, timing in times.items():
            self.timings[id].append(timing)
        self.played += 1

    def _run(self, job: Job[T], trial: Trial, seat: int) -> T:
        try:
            return complete(
                self._rig.executor, step(self._rig.task(job, trial, seat=seat, one_device=True))
            )
        except TaskFailure as failure:
            raise DroppedOut(trial, failure) from None

    def _shuffled(self) -> list[Trial]:
        return self._shuffler.sample(self._contenders, len(self._contenders))


def _compact(timing: Timing) -> dict[str, Any]:
    """An even selection of the raw samples, which shows their distribution."""
    stride = len(timing.latencies_ms) // 200 + 1
    samples = [float(f"{latency:.5g}") for latency in timing.latencies_ms[::stride]]
    return {
        "latencies_ms": samples,
        "calls": len(timing.latencies_ms),
        "median_ms": timing.median_ms,
    }
