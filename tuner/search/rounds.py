"""Rounds of fresh timing. Each is a new process that times every contender in shuffled order."""

import random
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial

from routetune.evaluators.backends import cpu_load
from routetune.evaluators.backends.interleaving import one_round
from routetune.evaluators.backends.results import Speedup, Timing
from routetune.search.capacity import Capacity
from routetune.search.device import Device
from routetune.search.interval import typical
from routetune.search.objective import Objective
from routetune.search.requests import RequestRounds
from routetune.search.speeds import speed_of
from routetune.storage.states import Failure
from routetune.storage.sweep_record import Finalist, Round
from routetune.storage.trial_record import Trial
from routetune.workers.executor import DeviceLostError, JobFailure
from routetune.workers.flows import Flow, Workers

_MOST_STORED_CALLS = 200


class DroppedOut(Exception):
    """A contender failed, crashed or hung in a round."""

    def __init__(self, trial: Trial, failure: Failure) -> None:
        super().__init__(f"{trial.route}: {failure.reason}")
        self.trial = trial
        self.failure = failure


@dataclass
class Rounds:
    """The rounds that one set of contenders has played."""

    contenders: Sequence[Trial]
    workers: Workers
    device: Device
    objective: Objective
    capacity: Capacity
    seed: int
    say: Callable[[str], None]
    ends_in: Callable[[float], None]
    """Takes the seconds that the remaining rounds will need, at the pace of those played."""
    requests: RequestRounds | None = None
    """For a model whose task's own call is timed too."""

    def __post_init__(self) -> None:
        self._shuffler = random.Random(self.seed)
        by_memory = self.capacity.open_engines // max(1, len(self.contenders))
        self._at_once = max(1, min(self.capacity.jobs, by_memory))
        self._timings: dict[int, list[Timing]] = {trial.id: [] for trial in self.contenders}
        self._end_to_end_ms: dict[int, list[float]] = {id: [] for id in self._timings}
        self.played = 0
        self._started = time.monotonic()
        self._notes: list[str] = []
        self._others = cpu_load.Load()

    @property
    def was_busy(self) -> bool:
        """Whether the device is the CPU, and other programs kept it busy during the timings."""
        return self.device.is_cpu and self._others.is_busy

    @property
    def notes(self) -> list[str]:
        """What disturbed the timings."""
        notes = self._notes + (self.requests.notes if self.requests else [])
        return list(dict.fromkeys(notes + [cpu_load.BUSY_NOTE] * self.was_busy))

    @property
    def costs(self) -> dict[int, list[float]]:
        """Each contender's cost in every round so far."""
        return {trial.id: self._costs(trial) for trial in self.contenders}

    @property
    def request_costs(self) -> dict[int, list[float]]:
        """The same for the user's own call. Empty if that is not timed."""
        return self.requests.costs if self.requests else {}

    def play_until(self, rounds: int) -> dict[int, list[float]]:
        """Return each contender's cost in every round so far, or raise DroppedOut."""
        while self.played < rounds:
            if self.played:
                round_s = (time.monotonic() - self._started) / self.played
                self.ends_in(round_s * (rounds - self.played))
            self.say(f"Timing afresh: round {self.played + 1} of {rounds}")
            try:
                self._play(range(self.played, min(rounds, self.played + self._at_once)))
            except DeviceLostError:  # All rounds must come from one device.
                self._timings = {id: [] for id in self._timings}
                self._end_to_end_ms = {id: [] for id in self._timings}
                self.played = 0
                self.requests = self.requests and replace(self.requests)
            except DroppedOut as dropped:
                if self._at_once == 1 or not dropped.failure.is_out_of_memory:
                    raise
                self._at_once = 1
            finally:
                self.workers.reset()
        return self.costs

    def violation(self, trial: int) -> str | None:
        """The bound on latency that a contender broke over these rounds."""
        return self.objective.violation(Timing.joined(self._timings[trial]))

    def result(self, trial: Trial, speedup: Speedup | None = None) -> Finalist:
        """A contender's figures from these rounds."""
        assert trial.engine_sha256 is not None
        speed = speed_of(trial.id, self._timings, by_p99=self.objective.name == "p99")
        rounds = tuple(map(_stored_round, self._timings[trial.id]))
        end_to_end_ms = typical(self._end_to_end_ms)[trial.id]
        figures = self.requests.figures(trial.id) if self.requests else {}
        sha256 = trial.engine_sha256
        return Finalist(trial.id, sha256, speed, end_to_end_ms, rounds, speedup, figures)

    def _costs(self, trial: Trial) -> list[float]:
        ratio = self.objective.batch_ratio(trial.route)
        return [self.objective.cost(timing, ratio) for timing in self._timings[trial.id]]

    def _play(self, processes: range) -> None:
        """Processes start and load side by side. Then each has the device to itself."""
        self.workers.reset()
        if not self.played:
            self._notes += self.device.disturbances()
        for dropped in self.workers.gather([self._load(process) for process in processes]):
            if dropped:
                raise dropped
        with self.device.exclusive(), self._others.watching():
            for process in processes:
                self._play_round(process)
            self._notes += self.device.gpu_disturbances()

    def _load(self, process: int) -> Flow[DroppedOut | None]:
        # Where an engine lands in memory can change its speed.
        for trial in self._shuffler.sample(self.contenders, len(self.contenders)):
            try:
                yield from self.device.open(trial, process)
            except JobFailure as failure:
                return DroppedOut(trial, failure.failure)
            if self.requests:
                yield from self.requests.open(trial, process)
        return None

    def _play_round(self, process: int) -> None:
        def timed(trial: Trial) -> tuple[Timing, float]:
            with _dropping_out(trial):
                timing = self.device.time(trial, self.objective.final_window, process)
                return timing, self.device.end_to_end_ms(trial, process)

        timings = one_round({t.id: partial(timed, t) for t in self.contenders}, self._shuffler)
        for id, (timing, end_to_end_ms) in timings.items():
            self._timings[id].append(timing)
            self._end_to_end_ms[id].append(end_to_end_ms)
        if self.requests:
            self.requests.play(self.contenders, process, self._shuffler)
        self.played += 1


@contextmanager
def _dropping_out(trial: Trial) -> Iterator[None]:
    try:
        yield
    except JobFailure as failure:
        raise DroppedOut(trial, failure.failure) from None


def _stored_round(timing: Timing) -> Round:
    stride = len(timing.latencies_ms) // _MOST_STORED_CALLS + 1
    selection = tuple(float(f"{latency:.5g}") for latency in timing.latencies_ms[::stride])
    return Round(selection, len(timing.latencies_ms), timing.median_ms)
