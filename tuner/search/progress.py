"""Tells the caller, the logs and the ledger how a sweep is going."""

import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path

from routetune.search.budget import Budget
from routetune.search.listening import Listener, Progress
from routetune.search.snapshot import snapshot
from routetune.search.trials import Trials
from routetune.storage.errors import writing
from routetune.storage.trial_record import TrialRecord


class Reporter:
    """Reports the progress of one run of a sweep."""

    def __init__(
        self,
        sweep: str,
        trials: Trials,
        budget: Budget,
        planned_trials: int | None,
        listener: Listener,
        log_of: Callable[[int], Path],
        add_notes: Callable[[Sequence[str]], list[str]],
    ) -> None:
        """`add_notes` stores notes with the sweep, and returns those that are new."""
        self._sweep = sweep
        self._trials = trials
        self._budget = budget
        self._total = planned_trials
        self._listener = listener
        self._log_of = log_of
        self._add_notes = add_notes
        self._started = time.monotonic()
        self._done_before = trials.finished_count
        self._expected = 0

    def expect(self, more: int) -> None:
        """The strategy has asked for this many routes that are not finished."""
        self._expected = self._trials.finished_count + more

    def end_search(self) -> None:
        self._total = self._trials.finished_count

    def say(self, doing: str) -> None:
        self._listener(self._progress(doing, self._trials.finished_count))

    def note(self, notes: Sequence[str]) -> None:
        """Pass on each of the notes the first time that it comes up."""
        if not notes:
            return
        for note in self._add_notes(notes):
            progress = self._progress("Timing", self._trials.finished_count)
            self._listener(replace(progress, note=note))

    def announce(self, finished: Sequence[TrialRecord]) -> None:
        """Tell of trials that have just been committed."""
        first = self._trials.finished_count - len(finished) + 1
        for done, trial in enumerate(sorted(finished, key=lambda trial: trial.id), first):
            log = self._log_of(trial.id)
            with writing(log), log.open("a", encoding="utf-8", errors="replace") as file:
                file.write(f"{trial.route}: {trial.state}. {trial.reason or ''}\n")
            self._listener(replace(self._progress("Recording", done), finished=snapshot(trial)))

    def _progress(self, doing: str, done: int) -> Progress:
        total = max(self._total, done) if self._total else None
        left = max(0, (total or self._expected) - done)
        search_s = None
        if done > self._done_before:  # From the pace of the trials that this run has finished.
            search_s = left * (time.monotonic() - self._started) / (done - self._done_before)
        best, default = self._trials.best, self._trials.default
        return Progress(
            doing,
            self._sweep,
            done,
            total,
            self._budget.remaining_s(search_s),
            snapshot(best) if best else None,
            snapshot(default) if default else None,
        )
