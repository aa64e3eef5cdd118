"""Chooses which of the waiting rows run together."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from routetune.evaluators.tasks.itemwise.request import Row


@dataclass(frozen=True)
class Limits:
    """How large a batch may be."""

    rows: Callable[[Row], int]
    """The most that a batch may have, if this row is its longest."""
    padding: int = 0
    """How many tokens of padding cost as much as one more call of the engine."""


def cut(rows: Sequence[Row], limits: Limits) -> Iterator[list[Row]]:
    """Rows of one kind as batches, the longest first. A batch ends where padding costs too much."""
    batch: list[Row] = []
    room = padding = 0
    for row in sorted(rows, key=lambda row: -row.tokens):
        if batch:
            padding += batch[0].tokens - row.tokens
            if row.count > room or padding > limits.padding:
                yield batch
                batch = []
        if not batch:
            room, padding = limits.rows(row), 0
        batch.append(row)
        room -= row.count
    if batch:
        yield batch
