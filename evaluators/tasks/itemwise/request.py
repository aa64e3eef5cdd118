"""One call of a user's, and the rows that it is waiting for."""

import threading
from collections.abc import Callable, Hashable, Iterable, Mapping
from concurrent.futures import CancelledError, Future, InvalidStateError
from contextlib import suppress
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Generic, TypeVar, cast

from routetune.evaluators.model.tensors import Tensors

if TYPE_CHECKING:
    from routetune.evaluators.tasks.itemwise.batcher import Batcher

T = TypeVar("T")


@dataclass(eq=False, slots=True)
class Row:
    """What an engine is given of one item."""

    values: Any
    """As its feed made them, and will put them into a batch."""
    kind: Hashable = None
    """Only rows of one kind share a batch."""
    tokens: int = 0
    """Zero for a row that is never padded."""
    context: Any = None
    """What its answer needs beside the outputs, such as an image's size."""
    size_bytes: int = 0
    count: int = 1
    """How many of a batch's rows it fills. Only a caller's own tensors fill several."""
    span: slice = field(init=False)
    """Where its tokens lie among the padding of its batch."""
    request: "Request[Any]" = field(init=False)
    place: int = field(init=False)


class Request(Generic[T]):
    """The answer to come. It is no `Future`, whose locks would cost more than a GPU's work."""

    def __init__(
        self,
        batcher: "Batcher",
        chunks: Iterable[list[Row]],
        count: int,
        answer: Callable[[Row, Tensors], Any],
        gather: Callable[[list[Any]], T],
        options: Mapping[str, Any] | None = None,
    ) -> None:
        """`chunks` prepares `count` rows as it is read. `gather` takes their answers, in order."""
        self.batcher = batcher
        self.options = options or {}
        """Those that its feed was given."""
        self.chunks = chunks
        self.count = count
        self.answer = answer
        self.tokens = 0
        """Of the texts that have been prepared."""
        self.is_quick = False
        """Whether preparing it takes less time than handing it to another thread."""
        self.text: str | None = None
        """Its one item, if that is a short text, which may be tokenized with other requests'."""
        self.on_end: list[Callable[[Request[T]], None]] = []
        """Add to these before it is queued."""
        self._gather = gather
        self._answers: dict[int, Any] = {}
        self._outcome: dict[None, tuple[Any, BaseException | None]] = {}
        """Its result or its error. Of several threads, one `setdefault` succeeds."""
        self._unanswered = threading.Lock()
        self._unanswered.acquire()

    @property
    def has_ended(self) -> bool:
        return bool(self._outcome)

    def add(self, row: Row, outputs: Tensors) -> None:
        """Take the outputs of one row. The last settles the request."""
        try:
            self._answers[row.place] = self.answer(row, outputs)
        except Exception as error:
            self.fail(error)
        if len(self._answers) == self.count:
            self.settle()

    def settle(self) -> None:
        """Give the result, now that every row has its answer."""
        try:
            result = self._gather([*map(self._answers.__getitem__, range(self.count))])
        except Exception as error:
            self.fail(error)
        else:
            self._end((result, None))

    def fail(self, error: BaseException) -> None:
        """End it with this error, unless it has ended. Its rows that have not run never will."""
        self._end((None, error))

    def result(self) -> T:
        """Wait for it to end. One thread may call this, once."""
        self._unanswered.acquire()
        result, error = self._outcome[None]
        if error is not None:
            raise error
        return cast(T, result)

    def _end(self, outcome: tuple[Any, BaseException | None]) -> None:
        if self._outcome.setdefault(None, outcome) is outcome:
            self._unanswered.release()
            while self.on_end:
                self.on_end.pop()(self)


class Submitted(Future[T]):
    """A request's future. `cancel` withdraws the rows that have not been run."""

    def __init__(self, request: Request[T]) -> None:
        super().__init__()
        self.tokens = 0
        """Of all its texts, once it is done."""
        self._request: Request[T] | None = request
        request.on_end.append(self._take)
        self.add_done_callback(Submitted._let_go)

    def _take(self, request: Request[T]) -> None:
        self.tokens = request.tokens
        with suppress(InvalidStateError):  # It was cancelled.
            try:
                result = request.result()
            except Exception as error:
                self.set_exception(error)
            else:
                self.set_result(result)

    def _let_go(self: Any) -> None:
        request, self._request = self._request, None
        if self.cancelled():
            request.fail(CancelledError())
            self.set_running_or_notify_cancel()  # Only this wakes `concurrent.futures.wait`.
