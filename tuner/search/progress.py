"""Tells the caller, the logs and the ledger how a sweep is going."""

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from routetune.configs.disk import writing
from routetune.search.budget import Budget
from routetune.search.listening import Listener, Progress
from routetune.search.trials import Trials
from routetune.storage.trial_record import Trial


@dataclass
class Reporter:
    """Reports the progress of one run of a sweep."""

    sweep: str
    trials: Trials
    budget: Budget
    total: int | None
    """How many trials it will have, once that is known."""
    fewest_trials: Callable[[], int]
    listener: Listener
    log_of: Callable[[int], Path]
    add_notes: Callable[[Sequence[str]], list[str]]
    """Stores notes with the sweep, and returns those that are new."""

    def __post_init__(self) -> None:
        self._owes_forecast = self.budget.budget_s is None
        self._started = time.monotonic()
        self._done_before = self.trials.finished_count
        self._expected = 0
        self._ends_at: float | None = None

    def expect(self, more: int) -> None:
        """The strategy has asked for this many routes that are not finished."""
        self._expected = self.trials.finished_count + more

    def forecast(self) -> None:
        """Say how long the rest will take, as soon as there is a pace to go by."""
        done = self.trials.finished_count
        if not self._owes_forecast or done == self._done_before:
            return
        self._owes_forecast = False
        left = max(self.fewest_trials(), self._expected) - done
        remaining_s = self.budget.remaining_s(left * self._pace_s(done))
        assert remaining_s is not None
        bound = "about" if done + left == self.total else "at least"
        routes = "1 more route" if left == 1 else f"{left:,} more routes"
        sentence = (
            f"At this pace, {routes} and the finals will take {bound} {_rounded(remaining_s)}. "
            "--budget sets a limit, and an interrupted sweep can be resumed."
        )
        progress = self._progress("Searching", done)
        self.listener(replace(progress, remaining_s=remaining_s, forecast=sentence))

    def end_search(self) -> None:
        self.total = self.trials.finished_count
        self.ends_in(self.budget.finals_s())

    def ends_in(self, seconds: float) -> None:
        """The finals are expected to take this much longer."""
        self._ends_at = time.monotonic() + seconds

    def say(self, doing: str) -> None:
        self.listener(self._progress(doing, self.trials.finished_count))

    def note(self, notes: Sequence[str]) -> None:
        """Pass on each of the notes the first time that it comes up."""
        if not notes:
            return
        for note in self.add_notes(notes):
            progress = self._progress("Timing", self.trials.finished_count)
            self.listener(replace(progress, note=note))

    def announce(self, finished: Sequence[Trial]) -> None:
        """Tell of trials that have just been committed."""
        first = self.trials.finished_count - len(finished) + 1
        for done, trial in enumerate(sorted(finished, key=lambda trial: trial.id), first):
            log = self.log_of(trial.id)
            with writing(log), log.open("a", encoding="utf-8", errors="replace") as file:
                file.write(f"{trial.route}: {trial.state}. {trial.reason or ''}\n")
            self.listener(replace(self._progress("Recording", done), finished=trial))

    def _pace_s(self, done: int) -> float:
        """The time for each of the trials that this run has finished."""
        return (time.monotonic() - self._started) / (done - self._done_before)

    def _progress(self, doing: str, done: int) -> Progress:
        total = max(self.total, done) if self.total else None
        left = max(0, (total or self._expected) - done)
        search_s = left * self._pace_s(done) if done > self._done_before else None
        remaining_s = self.budget.remaining_s(search_s)
        if self._ends_at is not None:
            remaining_s = max(0.0, self._ends_at - time.monotonic())
        best, default = self.trials.best, self.trials.default
        return Progress(doing, self.sweep, done, total, remaining_s, best, default)


def _rounded(seconds: float) -> str:
    if seconds >= 2 * 3600:
        return f"{seconds / 3600:,.0f} hours"
    return f"{seconds / 60:.0f} minutes" if seconds >= 2 * 60 else f"{seconds:.0f} s"
