"""The limits on a search: its time, with some set aside for the finals, and its trials."""

import math
import time
from dataclasses import dataclass

from routetune.evaluators.backends.timing import Window
from routetune.search import finals
from routetune.search.trials import Trials
from routetune.storage.sweep_record import Limit
from routetune.storage.trial_record import Trial

# Rough costs, which err on the long side: a fresh process, and loading an engine.
_PROCESS_S = 1.5
_LOADED_BYTES_PER_S = 200e6
_REQUESTS_MS = 400
_CONTENDERS = 4
_LARGEST_RESERVE = 0.5


@dataclass(frozen=True)
class FinalsCost:
    """What the length of the finals depends on, apart from the engines' speed."""

    window: Window
    model_bytes: int
    jobs: int
    on_requests: bool = False
    """Whether the user's own call is timed too."""

    def seconds(self, default: Trial | None, fastest_ms: float | None = None) -> float:
        """About how long their first look will take. The challengers are about `fastest_ms`."""
        rounds = min(finals.LOOKS)
        call_ms = default.speed.median_ms if default and default.speed else 0
        calls_ms = [call_ms, *[fastest_ms or call_ms] * (_CONTENDERS - 1)]
        timing_s = rounds * sum(map(self._round_ms, calls_ms)) / 1000
        load_s = _PROCESS_S + _CONTENDERS * self.model_bytes / _LOADED_BYTES_PER_S
        return math.ceil(rounds / self.jobs) * load_s + timing_s

    def _round_ms(self, call_ms: float) -> float:
        timed_ms = max(self.window.timed_ms, (self.window.least_calls + 2) * call_ms)
        return self.window.warm_up_ms + timed_ms + self.on_requests * max(_REQUESTS_MS, 2 * call_ms)


@dataclass(frozen=True)
class Budget:
    """Says how many trials to start next, and until when. Times are of `time.monotonic()`."""

    trials: Trials
    started: float
    budget_s: float | None
    max_trials: int | None
    largest_batch: int
    finals_cost: FinalsCost
    builds_in_turn: bool = False
    """Then nothing is lost by finishing the default route first, which gives an early forecast."""
    least_trials: int = 1
    """So many are finished whatever the time."""

    def spent(self) -> Limit | None:
        """The limit that allows no more trials, if one does."""
        if self.max_trials is not None and self.trials.finished_count >= self.max_trials:
            return Limit.MAX_TRIALS
        deadline = self.search_deadline()
        return Limit.BUDGET if deadline is not None and time.monotonic() >= deadline else None

    def batch_size(self) -> int:
        if self.trials.default is None and (self.budget_s is not None or self.builds_in_turn):
            return 1
        if self.max_trials is None:
            return self.largest_batch
        return min(self.largest_batch, self.max_trials - self.trials.finished_count)

    def search_deadline(self) -> float | None:
        """None until the default route is finished too: there is no result without it."""
        if self.budget_s is None or self.trials.default is None:
            return None
        if self.trials.finished_count < self.least_trials:
            return None
        reserve_s = min(self.finals_s(), _LARGEST_RESERVE * self.budget_s)
        return self.started + self.budget_s - reserve_s

    def is_half_left(self) -> bool:
        """Whether as much time again as has gone is within the budget."""
        return self.allows(time.monotonic() - self.started)

    def allows(self, seconds: float) -> bool:
        """Whether this much more time is within the budget."""
        return self.budget_s is None or time.monotonic() + seconds <= self.started + self.budget_s

    def remaining_s(self, search_s: float | None) -> float | None:
        """The time to the end, given what the rest of the search is expected to take."""
        estimates = []
        if self.budget_s is not None:
            estimates.append(max(0.0, self.started + self.budget_s - time.monotonic()))
        if search_s is not None:
            estimates.append(search_s + self.finals_s())
        return min(estimates, default=None)

    def finals_s(self) -> float:
        """About how long the finals will take, before any round is played."""
        timed = (trial.speed.median_ms for trial in self.trials if trial.speed)
        return self.finals_cost.seconds(self.trials.default, min(timed, default=None))
