"""The states of a trial, and the legal moves between them. search/trials.py makes the moves."""

from dataclasses import dataclass
from enum import StrEnum


class TrialState(StrEnum):
    """Where a trial stands."""

    IMPORTED = "imported"
    """Another tool timed it. It is only history: a new sweep measures its route."""
    WAITING = "waiting"
    RUNNING = "running"
    """It is being built, gated or timed, or was when its sweep was killed."""
    ELIGIBLE = "eligible"
    INACCURATE = "inaccurate"
    FAILED = "failed"
    """The runtime refused it, or it broke a bound on latency or memory."""
    CRASHED = "crashed"
    TIMED_OUT = "timed_out"
    DUPLICATE = "duplicate"
    """It gives the same engine as another trial, which holds the measurements."""

    @property
    def is_finished(self) -> bool:
        return self not in UNFINISHED

    @property
    def status(self) -> str:
        """What users are told: how the trial ended, or that it is pending, for whatever reason."""
        return self.value if self.is_finished else PENDING


PENDING = "pending"
UNFINISHED = frozenset({TrialState.IMPORTED, TrialState.WAITING, TrialState.RUNNING})
_BROKEN = {TrialState.FAILED, TrialState.CRASHED, TrialState.TIMED_OUT}
# A finalist whose engine is lost waits to be built again, and one can break in the finals.
_FROM_FINALIST = {TrialState.WAITING, *_BROKEN}

_MOVES = {
    TrialState.IMPORTED: set(),
    TrialState.WAITING: {TrialState.WAITING, TrialState.RUNNING},
    TrialState.RUNNING: set(TrialState) - {TrialState.IMPORTED},
    # Before the finals, a shorter route to the same engine takes over the measurements.
    TrialState.ELIGIBLE: {TrialState.DUPLICATE, *_FROM_FINALIST},
    TrialState.DUPLICATE: {TrialState.ELIGIBLE, TrialState.DUPLICATE},
    # The default route is a finalist even where it cannot win.
    TrialState.INACCURATE: _FROM_FINALIST,
    TrialState.FAILED: _FROM_FINALIST,
    TrialState.CRASHED: set(),
    TrialState.TIMED_OUT: set(),
}


def require_legal(before: TrialState, after: TrialState) -> None:
    """Raise on a move that no trial may make, which is a bug of ours."""
    if after not in _MOVES[before]:
        raise RuntimeError(f"routetune tried to move a trial from {before} to {after}")


@dataclass(frozen=True)
class Failure:
    """Why a trial got no further, and the state that this leaves it in."""

    state: TrialState
    reason: str

    @property
    def is_out_of_memory(self) -> bool:
        letters = "".join(filter(str.isalpha, self.reason.lower()))
        return any(sign in letters for sign in ("outofmemory", "failedtoallocate", "badalloc"))
