"""What a caller is told while a command runs."""

from collections.abc import Callable
from dataclasses import dataclass

from routetune.storage.trial_record import Trial


@dataclass(frozen=True)
class Progress:
    """Where a command stands."""

    doing: str
    sweep: str | None = None
    done: int = 0
    total: int | None = None
    """None while the search has yet to decide."""
    remaining_s: float | None = None
    best: Trial | None = None
    default: Trial | None = None
    finished: Trial | None = None
    """Set once for each trial, when it is safely in the ledger."""
    note: str | None = None
    forecast: str | None = None
    """Set once, early in a sweep that has no budget: how long it expects to take, in a sentence."""
    is_warning: bool = False
    """Whether the note says that passing the gate proves little."""


Listener = Callable[[Progress], None]


def ignore(progress: Progress) -> None:
    """The listener for callers who give none."""


Say = Callable[[str], None]
"""Tells what is being done now."""
