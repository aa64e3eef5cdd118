"""A sweep as callers of the Python API see it."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, TypeAlias

from routetune.api.documents import state_of, sweep_document
from routetune.api.summary import paths
from routetune.api.summary.making import summarise
from routetune.api.summary.measured import Measured
from routetune.api.summary.model import Summary
from routetune.api.untried import untried_document
from routetune.configs.disk import StorageError
from routetune.configs.errors import NoWinnerError
from routetune.evaluators.backends.results import Speedup
from routetune.session.relocation import relocated
from routetune.storage.folder import WorkFolder
from routetune.storage.ledger import Ledger
from routetune.storage.sweep_record import SweepRecord
from routetune.storage.trial_record import DEFAULT_TRIAL, Trial

WORKDIR = ".tune"


@dataclass(frozen=True)
class SweepResult:
    """A sweep's trials and its verdict, as they stood when it was read."""

    _sweep: SweepRecord
    _trials: Sequence[Trial]
    _folder: WorkFolder
    _is_running: bool

    def __repr__(self) -> str:
        winner = self.winner.route if self.winner else None
        return f"<SweepResult {self.id}: {self.state}, {self.verdict}, winner {winner}>"

    @property
    def id(self) -> str:
        return self._sweep.id

    @property
    def state(self) -> str:
        return state_of(self._sweep)

    @property
    def verdict(self) -> str | None:
        return str(self._sweep.finals.verdict) if self._sweep.finals else None

    @property
    def notes(self) -> Sequence[str]:
        return list(self._sweep.notes)

    @property
    def samples(self) -> int | None:
        """How many were read from `inputs`."""
        return self._sweep.samples

    @property
    def reference_score(self) -> float | None:
        return self._sweep.reference_score

    @cached_property
    def trials(self) -> Sequence[Trial]:
        """Every trial. A finalist has its times from the finals."""
        return [self._sweep.as_timed_last(trial) for trial in self._trials]

    @property
    def baseline(self) -> Trial | None:
        """The default route's trial."""
        return self._trial(DEFAULT_TRIAL)

    @property
    def winner(self) -> Trial | None:
        return self._trial(self._sweep.finals.winner) if self._sweep.finals else None

    @property
    def speedup(self) -> Speedup | None:
        """Of the winner over the default route, with its 95% interval."""
        return self._sweep.finals.speedup if self._sweep.finals else None

    @cached_property
    def summary(self) -> Summary:
        """The verdict in words, as the terminal, the report and the page give it."""
        return summarise(self._measured, self._untried)

    def require_winner(self) -> Trial:
        """The winner, or an error that says why there is none."""
        winner = self._trial(winner_of(self._sweep, self._trials).id)
        assert winner is not None
        return winner

    def to_json(self) -> dict[str, Any]:
        """The document of `tune show --json`."""
        logs = self._folder.logs(self.id)
        return sweep_document(self._measured, self.summary, self._untried, logs)

    @cached_property
    def _measured(self) -> Measured:
        without_paths = paths.remover(self._sweep.settings, self._folder.root)
        return Measured(self._sweep, self._trials, self._is_running, without_paths)

    @cached_property
    def _untried(self) -> dict[str, Any] | None:
        return untried_document(self._sweep, self._trials)

    def _trial(self, id: int | None) -> Trial | None:
        return next((trial for trial in self.trials if trial.id == id), None)


SweepRef: TypeAlias = str | SweepResult | None
"""A sweep's id or the start of it, its result, or None for the latest."""


def find(ledger: Ledger, sweep: SweepRef) -> SweepRecord:
    """The record of the sweep that a caller means. If a part is the latest, that is its whole."""
    record = ledger.sweep(sweep.id if isinstance(sweep, SweepResult) else sweep)
    if not sweep and record.settings.part:
        record = next((each for each in ledger.sweeps() if record.id in each.part_sweeps), record)
    return relocated(record, ledger.folder)


def read(folder: WorkFolder, ledger: Ledger, sweep: SweepRef) -> SweepResult:
    """The sweep that a caller means, with its trials."""
    record = find(ledger, sweep)
    return SweepResult(record, ledger.trials(record.id), folder, folder.is_running(record.id))


def winner_of(record: SweepRecord, trials: Sequence[Trial]) -> Trial:
    """The winner's record, or an error that says why there is none."""
    if record.finals is None:
        raise StorageError(
            f"Sweep {record.id} has not finished, so it has no winner. "
            f"Run `tune resume {record.id}`."
        )
    for trial in trials:
        if trial.id == record.finals.winner:
            return trial
    raise NoWinnerError(
        f"Sweep {record.id} has no eligible engine. `tune show {record.id}` says why each lost."
    )
