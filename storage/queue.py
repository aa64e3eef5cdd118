"""The service's queue, in the ledger: a sweep and its place in line are committed together."""

from dataclasses import dataclass
from enum import StrEnum


class Phase(StrEnum):
    """Where a ticket stands in the queue."""

    QUEUED = "queued"
    RUNNING = "running"
    DONE = "done"
    FAILED = "failed"
    CANCELLED = "cancelled"


ACTIVE = (Phase.QUEUED, Phase.RUNNING)


@dataclass(frozen=True)
class Ticket:
    """The place of a sweep, or of a comparison, in the queue for one device."""

    sweep: str
    device: str
    place: int
    phase: Phase = Phase.QUEUED
    error: str | None = None
    baseline: str = ""
    """For a comparison, the sweep whose winner this sweep's is held against."""
    outcome: str | None = None
    """For a comparison that is done, its JSON."""

    @property
    def key(self) -> tuple[str, str]:
        """What no two tickets share."""
        return self.sweep, self.baseline
