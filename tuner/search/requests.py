"""Times the call that users make, on the winner and the default route, and sizes their batches."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace

from routetune.evaluators import tasks
from routetune.evaluators.data.raw import requests
from routetune.search.device import Device
from routetune.search.objective import Objective
from routetune.storage.sweep_record import Finalist, Finals
from routetune.storage.trial_record import DEFAULT_TRIAL, Trial
from routetune.workers.executor import JobFailure

_PASS_S, _HURRIED_PASS_S = 0.25, 0.03
_ALL_PASSES = 30


@dataclass(frozen=True)
class RequestsStage:
    """What follows the rounds of the finals."""

    device: Device
    objective: Objective
    has_time: Callable[[float], bool]
    note: Callable[[Sequence[str]], None]

    def add_to(self, finals: Finals, trials: Mapping[int, Trial]) -> Finals:
        """The finals, with each of the two's `requests` and `batch_budget`."""
        pass_s = _PASS_S if self.has_time(_ALL_PASSES * _PASS_S) else _HURRIED_PASS_S
        finalists = [
            self._timed(each, trials[each.id], pass_s, tunes=each.id == finals.winner)
            if each.id in (finals.winner, DEFAULT_TRIAL)
            else each
            for each in finals.finalists
        ]
        return replace(finals, finalists=tuple(finalists))

    def _timed(self, finalist: Finalist, trial: Trial, pass_s: float, *, tunes: bool) -> Finalist:
        workload = self.device.workload
        if not tasks.of(workload.info).calls:
            return replace(finalist, batch_budget=self._rows(trial))
        if not requests.files(workload.folder):
            return finalist
        try:
            figures, budget = self.device.time_requests(
                trial, pass_s, tunes=tunes, max_latency_ms=self.objective.max_latency_ms
            )
        except JobFailure as failure:
            self.note([f"Trial {trial.id} was not timed on your raw samples: {failure}."])
            return finalist
        return replace(finalist, requests=figures, batch_budget=budget)

    def _rows(self, trial: Trial) -> int | None:
        """For plain tensors: the batch that won, or the one that was held to --max-latency."""
        if "batch" in trial.run_options:
            return int(trial.run_options["batch"])
        bounded = [each for each in self.device.workload.info.profiles if each.bounded]
        sizes = [each.opt[name][0] for each in bounded for name in each.batched]
        return max(sizes, default=None) if self.objective.max_latency_ms else None
