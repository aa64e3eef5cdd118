"""The result that a sweep keeps while its search goes on, so that stopping it loses nothing."""

from collections.abc import Sequence
from dataclasses import replace

from routetune.storage.engines import EngineStore
from routetune.storage.sweep_record import Finals
from routetune.storage.trial_record import Trial


def kept(finals: Finals | None, trials: Sequence[Trial], engines: EngineStore) -> Finals | None:
    """The earlier finals, marked as outdated, if they have a winner that can still be shipped."""
    winner = next((trial for trial in trials if finals and trial.id == finals.winner), None)
    if finals is None or winner is None or not engines.are_intact(winner.stored_engines):
        return None
    return replace(finals, is_outdated=True)


def after(finals: Finals, changed: Sequence[Trial]) -> Finals | None:
    """The same finals once these trials have changed, or None if that disproves them.

    A finalist may hand its engine to a shorter route. Any other change means that it broke or lost
    its engine.
    """
    heirs = {trial.id: trial.duplicate_of for trial in changed if finals.finalist(trial.id)}
    if None in heirs.values():
        return None

    def now(id: int) -> int:
        heir = heirs.get(id)
        return id if heir is None else heir

    return replace(
        finals,
        winner=None if finals.winner is None else now(finals.winner),
        displaced=None if finals.displaced is None else now(finals.displaced),
        outrun=tuple(map(now, finals.outrun)),
        finalists=tuple(replace(each, id=now(each.id)) for each in finals.finalists),
    )
