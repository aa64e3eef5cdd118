"""A task that gives each item an answer of its own, from that item's row of the outputs."""

import io
import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from concurrent.futures import Future
from contextlib import suppress
from functools import cached_property, partial, wraps
from typing import TYPE_CHECKING, Any, Concatenate, ParamSpec, TypeVar

from routetune.evaluators.backends.joined import as_arrays
from routetune.evaluators.backends.program import MAIN
from routetune.evaluators.data.raw import requests
from routetune.evaluators.data.raw.processor import Processor
from routetune.evaluators.data.raw.tokenizing import text_inputs
from routetune.evaluators.errors import ModelError
from routetune.evaluators.model.tensors import Array, Tensors
from routetune.evaluators.tasks.base import Task
from routetune.evaluators.tasks.inputs import checked
from routetune.evaluators.tasks.itemwise import padding
from routetune.evaluators.tasks.itemwise.batcher import Batcher
from routetune.evaluators.tasks.itemwise.feed import Feed
from routetune.evaluators.tasks.itemwise.images import ImageFeed
from routetune.evaluators.tasks.itemwise.packed import PackedBatcher
from routetune.evaluators.tasks.itemwise.request import Request, Row
from routetune.evaluators.tasks.itemwise.texts import TextFeed

if TYPE_CHECKING:
    from routetune.evaluators.data.samples.draft import Draft

T = TypeVar("T")
P = ParamSpec("P")
Own = TypeVar("Own", bound="Itemwise")
_LONE = (str, bytes, bytearray, memoryview, os.PathLike, io.IOBase, Mapping)
"""These can be iterated, and are still one item, whether or not a feed takes it."""
# One more call of MiniLM costs about as much as 20 tokens on a CPU. On an H200 a call takes 0.18 ms
# and a token 0.16 µs.
_HOST_PADDING, _DEVICE_PADDING = 20, 1024
_ANY_TEXT = "a " * 30
_SHORT_TEXT = 1000
"""So many characters are tokenized in about the time that it takes to wake another thread."""


def queued(ask: Callable[Concatenate[Own, P], Request[T]]) -> Callable[Concatenate[Own, P], T]:
    """Make a user's call of a method that returns a request. `submit` makes it without waiting."""

    @wraps(ask)
    def call(task: Own, /, *arguments: P.args, **options: P.kwargs) -> T:
        return task.queue.answer(ask(task, *arguments, **options))

    return call


class Itemwise(Task):
    """A subclass writes its calls under `queued`, and each of them returns `self.request(...)`."""

    @classmethod
    def collect(cls, draft: "Draft") -> None:
        super().collect(draft)
        if folder := draft.settings.processor_folder:
            requests.copy(folder, draft.workload.folder)
        if steps := Processor.load(draft.workload.folder).text:
            run = partial(draft.reference.run, label="a padded text")
            with suppress(ModelError):  # Only the back end can run this model.
                if padding.is_read(draft.workload, run, steps.pad_id, steps.pads_left):
                    draft.workload.mark_padding_as_read()

    @classmethod
    def describe(cls, figures: Mapping[str, float]) -> str:
        if "items_per_s" not in figures:
            return ""
        rate, lone_ms = (_rounded(figures[key]) for key in ("items_per_s", "lone_ms"))
        items = "pairs" if figures.get("pairs") else "texts" if figures["tokens"] else "images"
        return f"{rate} {items}/s in bulk, and {lone_ms} ms for one"

    @cached_property
    def feed(self) -> Feed:
        """What makes rows of this model's items."""
        text, image = self.processor.text, self.processor.image
        if text:
            return TextFeed(self.info, text, self.folder, any_length=self.takes_any_shape)
        assert image is not None
        return ImageFeed(self.info, image)

    @cached_property
    def batcher(self) -> Batcher:
        """What makes batches of those rows."""
        runner, feed, budget = self.program[MAIN], self.feed, self.info.batch_budget
        if (most := runner.packed_tokens) and isinstance(feed, TextFeed):
            has_all = len(text_inputs(self.info.inputs)) == len(self.info.inputs)
            unpadded = self._infer_packed if runner.takes_packed and has_all else None
            return PackedBatcher(self.info, feed, self._infer_rows, 0, budget, most, unpadded)
        spare = _HOST_PADDING if runner.is_on_host else _DEVICE_PADDING
        return Batcher(self.info, feed, self._infer_rows, spare, budget)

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
        self.queue.require_open()
        if isinstance(items, _LONE) or not isinstance(items, Iterable):
            items, gather = [items], lambda answers: answers[0]
        listed, feed, size = list(items), self.feed, self.batcher.chunk
        chunks = (
            feed.rows(listed[n : n + size], n, **options) for n in range(0, len(listed), size)
        )
        request = Request(self.batcher, chunks, len(listed), answer, gather, options)
        is_one_text = feed.pads and len(listed) == 1 and isinstance(listed[0], str)
        if is_one_text and len(listed[0]) <= _SHORT_TEXT:
            request.is_quick, request.text = True, listed[0]
        return request

    def batch_outputs(self, inputs: Tensors, outputs: Tensors, rows: Sequence[Row]) -> Tensors:
        """What `answer` gets its rows of. Override it for work that is cheaper on a whole batch."""
        return outputs

    def ask(self, items: list[Any]) -> object:
        """Make the user's call on some of a sweep's raw samples, cut as the sweep cut them."""
        options = {"truncate": True} if self.processor.text else {}
        return getattr(self, self.calls[0])(items, **options)

    def submit(self, call: str, *arguments: Any, **options: Any) -> Future[Any]:
        if ask := getattr(getattr(self, call), "__wrapped__", None):
            return self.queue.submit(ask(self, *arguments, **options))
        return super().submit(call, *arguments, **options)

    def warm_up(self) -> None:
        super().warm_up()
        _ = self.batcher

    def warm_shapes(self) -> None:
        """Opening the tokenizer takes as long as many texts do.

        Only a GPU's bundle then answers some. That starts threads, and a CPU's may yet be forked.
        """
        super().warm_shapes()
        if self.processor.text:
            with suppress(ModelError):  # Without the [data] extra, `run` still works.
                batcher = self.batcher
                if not self.program[MAIN].is_on_host:
                    most = batcher.most_rows(*self.feed.rows([_ANY_TEXT], 0, truncate=True))
                    self.ask([_ANY_TEXT] * most * self.turns)

    def _infer_rows(self, batch: dict[str, Any], rows: Sequence[Row]) -> Tensors:
        inputs = as_arrays(batch)
        return self.batch_outputs(inputs, self.infer(checked(self.info, inputs, {})), rows)

    def _infer_packed(self, tokens: Tensors, lengths: Array, rows: Sequence[Row]) -> Tensors:
        with self.turn():
            outputs = self.program[MAIN].infer_packed(tokens, lengths)
        return self.batch_outputs(tokens, outputs, rows)


def _rounded(figure: float) -> str:
    return f"{float(f'{figure:.3g}'):,g}"
