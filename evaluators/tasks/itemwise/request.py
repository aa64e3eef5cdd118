"""One call of a user's, and the rows that it is waiting for."""

from collections.abc import Callable, Hashable, Iterable, Mapping
from concurrent.futures import Future, InvalidStateError
from contextlib import suppress
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, TypeVar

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


class Request(Future[T]):
    """The answer to come. `cancel` withdraws the rows that have not been run."""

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
        super().__init__()
        self.batcher = batcher
        self.options = options or {}
        """Those that its feed was given."""
        self.chunks = chunks
        self.count = count
        self.answer = answer
        self.tokens = 0
        """Of all its texts, once it is done."""
        self.is_quick = False
        """Whether preparing it takes less time than handing it to another thread."""
        self.text: str | None = None
        """Its one item, if that is a short text, which may be tokenized with other requests'."""
        self._gather = gather
        self._answers: dict[int, Any] = {}

    def add(self, row: Row, outputs: Tensors) -> None:
        """Take the outputs of one row. The last settles the request."""
        try:
            self._answers[row.place] = self.answer(row, outputs)
        except Exception as error:
            self.fail(error)
        self.settle_if_whole()

    def settle_if_whole(self) -> None:
        """Give the result, if every row has its answer."""
        if len(answers := self._answers) < self.count:
            return
        try:
            result = self._gather([answers[place] for place in range(self.count)])
        except Exception as error:
            self.fail(error)
        else:
            with suppress(InvalidStateError):  # It was cancelled meanwhile.
                self.set_result(result)

    def fail(self, error: BaseException) -> None:
        """End it with this error, unless it has ended."""
        with suppress(InvalidStateError):
            self.set_exception(error)
