"""The service's queue, in the ledger: a sweep and its place in line are committed together."""

from dataclasses import dataclass
from enum import StrEnum

from sqlalchemy import Connection, func, select

from routetune.storage import schema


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


def tickets(connection: Connection) -> list[Ticket]:
    """Every ticket, in the order of their places."""
    rows = connection.execute(select(schema.queue).order_by(schema.queue.c.place)).mappings()
    return [Ticket(**{**row, "phase": Phase(row["phase"])}) for row in rows]


def last_place(connection: Connection) -> int:
    """The highest place that has been given out."""
    return int(connection.scalar(select(func.max(schema.queue.c.place))) or 0)
