"""The budget, with time set aside for the finals."""

import time

from routetune.search.finals import LOOKS
from routetune.search.setup import Setup
from routetune.storage.records import Trial

# Rough costs, which err on the long side: a fresh process, and loading an engine.
_PROCESS_S = 1.5
_LOADED_BYTES_PER_S = 200e6
_CONTENDERS = 4
_LARGEST_RESERVE = 0.5


class Clock:
    def __init__(self, setup: Setup, started: float) -> None:
        self._setup = setup
        self._budget_s = setup.settings.budget_s
        self._end = None if self._budget_s is None else started + self._budget_s
        self._search_started = time.monotonic()

    def finals_s(self, default: Trial | None) -> float:
        """About how long the first look of the finals will take."""
        setup, rounds, visit = self._setup, min(LOOKS), self._setup.objective.final
        call_ms = default.median_ms or 0 if default else 0
        visit_ms = visit.warm_up_ms + max(visit.timed_ms, (visit.least_calls + 2) * call_ms)
        load_s = _PROCESS_S + _CONTENDERS * setup.info.size_bytes / _LOADED_BYTES_PER_S
        return -(-rounds // setup.jobs) * load_s + rounds * _CONTENDERS * visit_ms / 1000

    def search_ends(self, default: Trial | None) -> float | None:
        if self._end is None or self._budget_s is None:
            return None
        return self._end - min(self.finals_s(default), _LARGEST_RESERVE * self._budget_s)

    def allows(self, seconds: float) -> bool:
        return self._end is None or time.monotonic() + seconds <= self._end

    def remaining_s(self, done_here: int, left: int, default: Trial | None) -> float | None:
        """From the pace of the trials that this run has finished."""
        now = time.monotonic()
        bounds = [] if self._end is None else [max(0.0, self._end - now)]
        if done_here:
            bounds.append((now - self._search_started) / done_here * left + self.finals_s(default))
        return min(bounds, default=None)
