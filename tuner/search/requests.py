"""Times the call that users make in the rounds of the finals, and sizes the winner's batches."""

import random
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial

from routetune.evaluators import tasks
from routetune.evaluators.backends.interleaving import one_round
from routetune.evaluators.data.raw import requests
from routetune.evaluators.data.samples.workload import Workload
from routetune.search.device import Device
from routetune.search.finals import MOST_REQUEST_ROUNDS
from routetune.search.interval import typical
from routetune.search.objective import Objective
from routetune.storage.sweep_record import Finalist, Finals
from routetune.storage.trial_record import Trial
from routetune.workers.executor import JobFailure
from routetune.workers.flows import Flow

_PASS_S, _HURRIED_PASS_S = 0.25, 0.03
_ALL_PASSES = 30
_RATE, _LONE = "items_per_s", "lone_ms"


def has_raw_samples(workload: Workload) -> bool:
    """Whether the model has a call of its own, and the user's items to make it on."""
    return bool(tasks.of(workload.info).calls and requests.files(workload.folder))


@dataclass
class RequestRounds:
    """In each round, every contender answers the same items. If one cannot, none is judged so."""

    device: Device
    pass_s: float
    by_lone_item: bool
    """Whether the time for one item is the cost, and not the time for each in bulk."""

    def __post_init__(self) -> None:
        self.notes: list[str] = []
        self._items = 0
        self._rounds: list[dict[int, dict[str, float]]] = []

    @property
    def costs(self) -> dict[int, list[float]]:
        """Each contender's, in every round so far."""
        if self.by_lone_item:
            return self._by_round(_LONE)
        return {id: [1000 / rate for rate in each] for id, each in self._by_round(_RATE).items()}

    def figures(self, trial: int) -> dict[str, float]:
        """As `Finalist.requests` has them."""
        if not self._rounds:
            return {}
        usual = {key: typical(self._by_round(key))[trial] for key in (_RATE, _LONE)}
        return self._rounds[0][trial] | usual

    def open(self, trial: Trial, process: int) -> Flow[None]:
        """Make a contender's first call. Before the first round, the fastest sizes the passes."""
        if self._is_over:
            return
        try:
            items = yield from self.device.open_for_requests(trial, self.pass_s, process)
        except JobFailure as failure:
            self._give_up(trial, failure)
        else:
            self._items = self._items if self._rounds else max(self._items, items)

    def play(self, contenders: Sequence[Trial], process: int, shuffler: random.Random) -> None:
        """One round, in a process that has them open."""
        timers = {trial.id: partial(self._timed, trial, process) for trial in contenders}
        figures = one_round(timers, shuffler)
        if not self._is_over:
            self._rounds.append(figures)

    @property
    def _is_over(self) -> bool:
        return bool(self.notes) or len(self._rounds) >= MOST_REQUEST_ROUNDS

    def _timed(self, trial: Trial, process: int) -> dict[str, float]:
        try:
            if not self._is_over:
                return self.device.time_pass(trial, self.pass_s, self._items, process)
        except JobFailure as failure:
            self._give_up(trial, failure)
        return {}

    def _give_up(self, trial: Trial, failure: JobFailure) -> None:
        self._rounds.clear()
        self.notes.append(f"{_not_timed(trial, failure)} The engines' times chose the winner.")

    def _by_round(self, key: str) -> dict[int, list[float]]:
        ids = self._rounds[0] if self._rounds else ()
        return {id: [each[id][key] for each in self._rounds] for id in ids}


@dataclass(frozen=True)
class RequestsStage:
    """The part of the finals that is about requests."""

    device: Device
    objective: Objective
    has_time: Callable[[float], bool]
    note: Callable[[Sequence[str]], None]

    @property
    def has_samples(self) -> bool:
        return has_raw_samples(self.device.workload)

    def new_rounds(self) -> RequestRounds | None:
        """A user who asks for the tail, or for the latency of one row, is judged by lone items."""
        if not self.has_samples:
            return None
        shapes = self.device.workload.info.profiles[0].opt.values()
        is_one_row = all(shape[:1] <= (1,) for shape in shapes)
        name = self.objective.name
        by_lone_item = name == "p99" or (name == "latency" and is_one_row)
        return RequestRounds(self.device, self._pass_s(), by_lone_item)

    def size_batches(self, finals: Finals, trials: Mapping[int, Trial]) -> Finals:
        """The finals, with the winner's `batch_budget` and its `requests` under that."""
        finalists = (
            self._sized(each, trials[each.id], is_winner=each.id == finals.winner)
            for each in finals.finalists
        )
        return replace(finals, finalists=tuple(finalists))

    def _sized(self, finalist: Finalist, trial: Trial, *, is_winner: bool) -> Finalist:
        if not tasks.of(self.device.workload.info).calls:
            return replace(finalist, batch_budget=self._rows(trial))
        if not (is_winner and self.has_samples):
            return finalist
        bound_ms = self.objective.max_latency_ms
        try:
            figures, budget = self.device.size_batches(trial, self._pass_s(), bound_ms)
        except JobFailure as failure:
            self.note([_not_timed(trial, failure)])
            return finalist
        return replace(finalist, requests=figures, batch_budget=budget)

    def _pass_s(self) -> float:
        return _PASS_S if self.has_time(_ALL_PASSES * _PASS_S) else _HURRIED_PASS_S

    def _rows(self, trial: Trial) -> int | None:
        """For plain tensors: the batch that won, or the one that was held to --max-latency."""
        if "batch" in trial.run_options:
            return int(trial.run_options["batch"])
        bounded = [each for each in self.device.workload.info.profiles if each.bounded]
        sizes = [each.opt[name][0] for each in bounded for name in each.batched]
        return max(sizes, default=None) if self.objective.max_latency_ms else None


def _not_timed(trial: Trial, failure: JobFailure) -> str:
    return f"Trial {trial.id} was not timed on your raw samples: {failure}."
