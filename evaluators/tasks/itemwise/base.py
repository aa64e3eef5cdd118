"""A task that gives each item an answer of its own, from that item's row of the outputs."""

import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from concurrent.futures import Future
from functools import cached_property, wraps
from typing import Any, Concatenate, ParamSpec, TypeVar

from routetune.evaluators.backends.program import MAIN
from routetune.evaluators.model.specs import Profile
from routetune.evaluators.model.tensors import Tensors
from routetune.evaluators.tasks.base import Task
from routetune.evaluators.tasks.itemwise.batches import Limits
from routetune.evaluators.tasks.itemwise.feed import Feed
from routetune.evaluators.tasks.itemwise.images import ImageFeed
from routetune.evaluators.tasks.itemwise.queue import Queue
from routetune.evaluators.tasks.itemwise.request import Request, Row
from routetune.evaluators.tasks.itemwise.texts import TextFeed

T = TypeVar("T")
P = ParamSpec("P")
Own = TypeVar("Own", bound="Itemwise")
_HOST_PADDING, _DEVICE_PADDING = 64, 2048


def queued(
    ask: Callable[Concatenate[Own, P], Request[T]],
) -> Callable[Concatenate[Own, P], T]:
    """Make a user's call of a method that returns a request. `submit` makes it without waiting."""

    @wraps(ask)
    def call(task: Own, /, *arguments: P.args, **options: P.kwargs) -> T:
        return task.queue.answer(ask(task, *arguments, **options))

    return call


class Itemwise(Task):
    """A subclass writes its calls under `queued`, and each of them returns `self.request(...)`."""

    _queue: Queue | None = None

    @cached_property
    def feed(self) -> Feed:
        """What makes rows of this model's items."""
        text, image = self.processor.text, self.processor.image
        if text:
            return TextFeed(self.info, text, self.folder, any_length=self.takes_any_shape)
        assert image is not None
        return ImageFeed(self.info, image)

    def request(
        self,
        items: Any,
        answer: Callable[[Row, Tensors], Any],
        gather: Callable[[list[Any]], Any] = list,
        **options: Any,
    ) -> Request[Any]:
        """Ask for a list of items, or for a lone one, which gets its answer without `gather`.

        `answer` is given a row, and that row of each output. The options are the feed's.
        """
        is_lone = isinstance(items, str | bytes | bytearray | memoryview | os.PathLike | Mapping)
        if is_lone or not isinstance(items, Iterable):
            items, gather = [items], lambda answers: answers[0]
        listed, feed = list(items), self.feed
        starts = range(0, len(listed), feed.chunk)
        chunks = (feed.rows(listed[n : n + feed.chunk], n, **options) for n in starts)
        return Request(chunks, len(listed), answer, gather)

    def batch_outputs(self, inputs: Tensors, outputs: Tensors, rows: Sequence[Row]) -> Tensors:
        """What `answer` gets its rows of. Override it for work that is cheaper on a whole batch."""
        return outputs

    @property
    def queue(self) -> Queue:
        """Where the requests of all threads wait."""
        if self._queue is None:
            with self.turn():
                padding = _HOST_PADDING if self.program[MAIN].is_on_host else _DEVICE_PADDING
                made = Queue(self._run_rows, Limits(self._most_rows, padding), self.streams)
                self._queue = self._queue or made
        return self._queue

    @property
    def waiting(self) -> int:
        return super().waiting + (self._queue.depth if self._queue else 0)

    def submit(self, call: str, *arguments: Any, **options: Any) -> Future[Any]:
        if ask := getattr(getattr(self, call), "__wrapped__", None):
            return self.queue.submit(ask(self, *arguments, **options))
        return super().submit(call, *arguments, **options)

    def warm_up(self) -> None:
        super().warm_up()
        _ = self.feed, self.queue

    def forget_callers(self) -> None:
        super().forget_callers()
        self._queue = None

    def close(self) -> None:
        if self._queue:
            self._queue.close()
        super().close()

    def _run_rows(self, rows: Sequence[Row]) -> list[Tensors]:
        """An engine that takes no batch so small or so short gets it filled and padded."""
        longest = max(rows, key=lambda row: row.tokens)
        name = next(iter(self.feed.shapes(longest)))
        roomy = [each for each in self._profiles(longest) if each.max[name][0] >= len(rows)]
        fewest, *shortest = min((each.min[name] for each in roomy), key=_size)
        filled = [*rows, *[rows[0]] * (fewest - len(rows))]
        inputs = self.feed.tensors(filled, max(longest.tokens, *shortest[:1]))
        outputs = self.batch_outputs(inputs, self.run(inputs), filled)
        per_row = {n: v for n, v in outputs.items() if v.shape[:1] == (len(filled),)}
        return [{n: v[place] for n, v in per_row.items()} for place in range(len(rows))]

    def _most_rows(self, longest: Row) -> int:
        name = next(iter(self.feed.shapes(longest)))
        return max(each.max[name][0] for each in self._profiles(longest))

    def _profiles(self, row: Row) -> Sequence[Profile]:
        """Those with room for this row. If none has, `run` refuses it or takes any shape."""
        shapes = self.feed.shapes(row).items()

        def has_room(profile: Profile) -> bool:
            return all(all(map(int.__le__, shape, profile.max[n][1:])) for n, shape in shapes)

        return list(filter(has_room, self.info.profiles)) or self.info.profiles


def _size(shape: Sequence[int]) -> int:
    return shape[0] * max(shape[1:2], default=1)
