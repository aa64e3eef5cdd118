"""The service's queue, in the ledger: a sweep and its place in line are committed together."""

from dataclasses import dataclass
from enum import StrEnum


class Phase(StrEnum):
    """Where a sweep stands in the queue."""

    QUEUED = "queued"
    RUNNING = "running"
    DONE = "done"
    FAILED = "failed"
    CANCELLED = "cancelled"


ACTIVE = (Phase.QUEUED, Phase.RUNNING)


@dataclass(frozen=True)
class Ticket:
    """A sweep's place in the queue for one device."""

    sweep: str
    device: str
    place: int
    phase: Phase = Phase.QUEUED
    error: str | None = None
