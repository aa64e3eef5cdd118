"""Which engines stay on disk."""

import math
from collections.abc import Collection, Iterable

from routetune.search.finals import challengers
from routetune.storage.engines import EngineStore
from routetune.storage.ledger import Ledger
from routetune.storage.records import Status, Sweep, Trial


def frontier(trials: Iterable[Trial]) -> list[Trial]:
    """The trials that no other beats in both speed and loss, fastest first."""
    usable = [t for t in trials if t.cost and t.loss is not None and "violation" not in t.detail]
    found, lowest = [], math.inf
    for trial in sorted(usable, key=lambda trial: (trial.cost, trial.loss)):
        if trial.loss is not None and trial.loss < lowest:
            found.append(trial)
            lowest = trial.loss
    return found


def worth_keeping(trials: Collection[Trial]) -> set[str]:
    """The engines of the default route, the finalists and the frontier."""
    unsettled = (trial for trial in trials if trial.id == 0 or trial.status == Status.PENDING)
    return _engines([*unsettled, *challengers(list(trials)), *frontier(trials)])


def drop_engines(
    ledger: Ledger, store: EngineStore, candidates: set[str], *, of: str | None
) -> None:
    """Delete those of the candidates that no sweep of the work folder needs, other than `of`."""
    candidates = {sha256 for sha256 in candidates if store.has(sha256)}
    for other in ledger.sweeps() if candidates else ():
        if other.id != of:
            candidates -= _needed_by(other, ledger)
    for sha256 in candidates:
        store.drop(sha256)


def _needed_by(sweep: Sweep, ledger: Ledger) -> set[str]:
    if sweep.finals is None or sweep.settings["keep_engines"]:
        return _engines(ledger.trials(sweep.id))
    return set(sweep.finals["engines"])


def _engines(trials: Iterable[Trial]) -> set[str]:
    return {trial.engine_sha256 for trial in trials if trial.engine_sha256}
