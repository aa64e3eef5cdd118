"""The batches of an engine that computes no padding."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from routetune.evaluators.tasks.itemwise.batcher import Batcher
from routetune.evaluators.tasks.itemwise.request import Row


@dataclass(eq=False)
class PackedBatcher(Batcher):
    """Only the sum of its rows' tokens limits a batch, and any shape will do."""

    most_tokens: int = 0

    def most_rows(self, longest: Row) -> int:
        return max(1, self.room(longest) // max(1, longest.tokens))

    def room(self, longest: Row) -> int:
        return min(self.budget or self.most_tokens, self.most_tokens)

    def weigh(self, row: Row) -> int:
        return row.tokens

    def cut(self, rows: Sequence[Row]) -> Iterator[list[Row]]:
        start, room = 0, self.room(rows[0])
        for end, row in enumerate(rows):
            if row.tokens > room and end > start:
                yield list(rows[start:end])
                start, room = end, self.room(row)
            room -= row.tokens
        yield list(rows[start:])

    def shape(self, count: int, longest: Row) -> tuple[int, int]:
        return count, longest.tokens
