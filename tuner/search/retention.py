"""Which engines and rewritten models stay on disk."""

import math
import shutil
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from routetune.search.finals import challengers
from routetune.storage.folder import WorkFolder
from routetune.storage.ledger import Ledger
from routetune.storage.sweep_record import Finals, SweepRecord
from routetune.storage.trial_record import Trial

# Until this many are stored, a loser's engine stays, in case a later route shares it.
_SPARE_ENGINES = 32


def frontier(trials: Iterable[Trial]) -> list[Trial]:
    """The trials that no other beats in both speed and loss, fastest first."""
    timed = [(t.cost, t.loss, t) for t in trials if t.cost and not (t.violation or t.is_unproven)]
    usable = [(cost, loss, trial) for cost, loss, trial in timed if loss is not None]
    found = []
    lowest_loss = math.inf
    for _, loss, trial in sorted(usable, key=lambda entry: entry[:2]):
        if loss < lowest_loss:
            found.append(trial)
            lowest_loss = loss
    return found


def files_to_keep(trials: Sequence[Trial], finals: Finals) -> tuple[str, ...]:
    """The hashes of the engines that a complete sweep needs, and of its winner's model."""
    kept = _worth_keeping(trials) | _engines(t for t in trials if finals.finalist(t.id))
    kept |= {t.model_sha256 for t in trials if t.id == finals.winner and t.model_sha256}
    return tuple(sorted(kept))


def drop_unneeded(
    folder: WorkFolder, ledger: Ledger, candidates: set[str], *, apart_from: str | None = None
) -> None:
    """Delete those of the engines and models that no sweep needs, `apart_from` one."""
    stores = (folder.engines, folder.models)
    unneeded = {sha256 for sha256 in candidates if any(store.has(sha256) for store in stores)}
    if not unneeded:
        return
    for sweep in ledger.sweeps():
        if sweep.id != apart_from:
            unneeded -= needed_by(sweep, ledger)
    for store in stores:
        for sha256 in unneeded:
            store.drop(sha256)


@dataclass(frozen=True)
class Retention:
    """Deletes the losers of a running sweep."""

    sweep: str
    folder: WorkFolder
    ledger: Ledger
    built: set[str]
    """The engines that have been built since losers were last deleted. The builder adds to it."""
    model_bytes: int
    keeps_losers: bool

    def make_room(self, trials: Sequence[Trial]) -> None:
        """Delete the losers so far, if there are many or the disk is nearly full."""
        free_bytes = shutil.disk_usage(self.folder.root).free
        is_tight = free_bytes < 4 * _SPARE_ENGINES * self.model_bytes
        if is_tight or len(self.built) > _SPARE_ENGINES:
            earlier = self.ledger.sweep(self.sweep).finals
            kept = _worth_keeping(trials).union(earlier.kept_files if earlier else ())
            self._drop(_engines(trials), kept)

    def finish(self, trials: Sequence[Trial], finals: Finals) -> None:
        """Delete all that the complete sweep does not need."""
        self._drop(_engines(trials) | _models(trials), kept=set(finals.kept_files))

    def _drop(self, own: set[str], kept: set[str]) -> None:
        if not self.keeps_losers:
            spare = (own | self.built) - kept
            drop_unneeded(self.folder, self.ledger, spare, apart_from=self.sweep)
        self.built.clear()


def _worth_keeping(trials: Sequence[Trial]) -> set[str]:
    """The engines of the default route, the finalists and the frontier."""
    default = [trial for trial in trials if trial.is_default]
    may_meet_it = *challengers(trials), *challengers(trials, on_requests=True)
    return _engines([*default, *may_meet_it, *frontier(trials)])


def needed_by(sweep: SweepRecord, ledger: Ledger) -> set[str]:
    """The hashes of the engines and models that a sweep keeps."""
    needed = set(sweep.finals.kept_files if sweep.finals else ())
    if sweep.finals is None or sweep.finals.is_outdated or sweep.settings.keep_engines:
        trials = ledger.trials(sweep.id)
        needed |= _engines(trials) | _models(trials)
    return needed


def _engines(trials: Iterable[Trial]) -> set[str]:
    return {sha256 for trial in trials for sha256 in trial.stored_engines}


def _models(trials: Iterable[Trial]) -> set[str]:
    return {trial.model_sha256 for trial in trials if trial.model_sha256}
