"""Cuts waiting rows into batches, and runs each at a shape that the engine was gated for."""

import operator
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache, partial
from itertools import cycle, islice, product
from typing import Any

from routetune.evaluators.backends.joined import filled
from routetune.evaluators.model.specs import ModelInfo, Profile
from routetune.evaluators.model.tensors import Tensors
from routetune.evaluators.tasks.itemwise.feed import Feed
from routetune.evaluators.tasks.itemwise.request import Row

_Ranges = tuple[tuple[int, int, int], ...]
"""Each profile's fewest rows, most rows and fewest tokens."""


@dataclass(eq=False)
class Batcher:
    """The batches of one feed's rows."""

    info: ModelInfo
    feed: Feed
    infer: Callable[[dict[str, Any], Sequence[Row]], Tensors]
    """Makes one call, on inputs that may be `Joined`. It is given the rows too, as filled up."""
    spare_padding: int = 0
    """How many tokens of padding cost as much as one more call."""
    budget: int | None = None
    """The most tokens in a batch, or the most rows if they have no tokens."""

    def __post_init__(self) -> None:
        self._ranges_at = lru_cache(1024)(partial(_ranges, self.info.profiles, self.feed.pads))
        self._smallest = lru_cache(4096)(self._smallest_call)

    @property
    def joins_requests(self) -> bool:
        """Only where the sweep saw that a row's answer is the same without the others."""
        return bool(self.info.row_inputs)

    @property
    def chunk(self) -> int:
        """How many items to prepare at a time. Their rows run while the next are prepared."""
        return self.feed.chunk

    def most_rows(self, longest: Row) -> int:
        """How many rows a batch may have, if this is its longest."""
        most = max(high for _, high, _ in self._ranges(longest))
        if self.budget:
            most = min(most, max(1, self.budget // max(1, longest.tokens)))
            # A batch that is rounded up must keep to the budget too.
            most = max((rows for rows, _ in self.info.ladder if rows <= most), default=most)
        return most

    def room(self, longest: Row) -> int:
        """What the rows of a batch may weigh together."""
        return self.most_rows(longest)

    def weigh(self, row: Row) -> int:
        """How much of that room it takes."""
        return row.count

    def is_one_call(self, row: Row) -> bool:
        """Whether the engine takes this row just as it is."""
        return row.count <= self.most_rows(row) and self.shape(row.count, row)[0] == row.count

    def cut(self, rows: Sequence[Row]) -> Iterator[list[Row]]:
        """Rows of one kind as batches, the longest first. One ends where padding costs too much."""
        batch: list[Row] = []
        room = padding = 0
        for row in sorted(rows, key=lambda row: -row.tokens):
            if batch:
                padding += batch[0].tokens - row.tokens
                if row.count > room or padding > self.spare_padding:
                    yield batch
                    batch = []
            if not batch:
                room, padding = self.most_rows(row), 0
            batch.append(row)
            room -= row.count
        yield batch

    def run(self, rows: Sequence[Row]) -> list[Tensors]:
        """Return the outputs of each row of a batch."""
        count = sum(row.count for row in rows)
        size, tokens = self.shape(count, max(rows, key=operator.attrgetter("tokens")))
        inputs = self.feed.tensors(rows, tokens)
        if size > count:
            inputs |= {name: filled(inputs[name], size) for name in self.feed.shapes(rows[0])}
        outputs = self.infer(inputs, [*rows, *islice(cycle(rows), size - count)])
        return self.feed.split(outputs, rows, size)

    def shape(self, count: int, longest: Row) -> tuple[int, int]:
        """The rows and tokens of the smallest call that holds a batch: on the ladder, if it can."""
        return self._smallest(count, longest.tokens, self._ranges(longest))

    def _smallest_call(self, count: int, tokens: int, ranges: _Ranges) -> tuple[int, int]:
        steps = [
            (rows, length or max(tokens, least))
            for (rows, length), (low, high, least) in product(self.info.ladder, ranges)
            if max(count, low) <= rows <= high and (not length or self.feed.can_pad(tokens, length))
        ]
        shapes = steps or [
            (max(count, low), max(tokens, least)) for low, high, least in ranges if count <= high
        ]
        return min(shapes, key=lambda each: each[0] * max(1, each[1]), default=(count, tokens))

    def _ranges(self, row: Row) -> _Ranges:
        return self._ranges_at(tuple(self.feed.shapes(row).items()))


def _ranges(
    profiles: Sequence[Profile], pads: bool, shapes: tuple[tuple[str, tuple[int, ...]], ...]
) -> _Ranges:
    """Of the profiles that suit a row. If none does, the call refuses it, or takes any shape."""

    def suits(profile: Profile) -> bool:
        return all(
            all(map(operator.le, shape, profile.max[name][1:]))
            and (pads or all(map(operator.ge, shape, profile.min[name][1:])))
            for name, shape in shapes
        )

    return tuple(
        (
            max(each.min[name][0] for name, _ in shapes),
            min(each.max[name][0] for name, _ in shapes),
            max(each.min[name][1] for name, _ in shapes) if pads else 0,
        )
        for each in list(filter(suits, profiles)) or profiles
    )
