"""The batches of an engine that computes no padding."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from routetune.evaluators.model.tensors import Array, Tensors
from routetune.evaluators.tasks.itemwise.batcher import Batcher
from routetune.evaluators.tasks.itemwise.request import Row
from routetune.evaluators.tasks.itemwise.texts import TextFeed

_CHUNK = 256  # Their lengths need not be alike, so the engine starts sooner than on padded rows.


@dataclass(eq=False)
class PackedBatcher(Batcher):
    """Only the sum of its rows' tokens limits a batch, and any shape will do."""

    feed: TextFeed
    most_tokens: int = 0
    infer_packed: Callable[[Tensors, Array, Sequence[Row]], Tensors] | None = None
    """Takes the rows' tokens and lengths, where nothing needs them padded."""

    @property
    def chunk(self) -> int:
        return _CHUNK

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

    def run(self, rows: Sequence[Row]) -> list[Tensors]:
        if self.infer_packed is None or not all(row.tokens for row in rows):
            return super().run(rows)
        return self.feed.split(self.infer_packed(*self.feed.packed(rows), rows), rows, len(rows))

    def shape(self, count: int, longest: Row) -> tuple[int, int]:
        return count, longest.tokens
