"""Reads answers out of the scheduler, as tokens or as text."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import takewhile

from routetune.evaluators.generation.request import Request
from routetune.evaluators.generation.sharing import SharedScheduler
from routetune.evaluators.tasks.generate.text_stream import TextStream

Piece = int | str


class Answer:
    """One request's new tokens, of which some have been handed to the caller."""

    def __init__(self, request: Request, text: TextStream | None, *, as_text: bool) -> None:
        """`text` is needed for an answer `as_text`, and to look for stop texts."""
        self.request = request
        self.as_text = as_text
        self.is_over = request.is_finished
        self._text = text
        self._read = len(request.tokens)

    def has_news(self, streams: bool) -> bool:
        """Whether to `take` now. Only a stream, or a text that may end it, needs each token."""
        needs_each = streams or bool(self._text and self._text.stops)
        return self.request.is_finished or (needs_each and self._read < len(self.request.tokens))

    def take(self) -> list[Piece]:
        """Return the pieces that have come since the last call."""
        # Read first: another thread may add the last token, and finish, at any moment.
        was_finished = self.request.is_finished
        pieces: list[Piece] = []
        while self._read < len(self.request.tokens) and not self.is_over:
            pieces.append(self._piece(self.request.tokens[self._read]))
            self._read += 1
        if was_finished and not self.is_over:
            self.is_over = True
            self.request.raise_if_failed()
            if self._text and self.as_text:
                pieces.append(self._text.end())
        return [piece for piece in pieces if piece != ""]

    def _piece(self, token: int) -> Piece:
        text = ""
        if self._text and token not in self.request.stop:
            text = self._text.add(token)
            if self._text.has_stopped:
                self.is_over = True
                self.request.is_finished = True
        return text if self.as_text else token


def read(
    answers: Sequence[Answer], shared: SharedScheduler, *, streams: bool
) -> Iterator[tuple[int, Piece]]:
    """Yield each piece with its answer's place. Closing the iterator withdraws the requests."""
    unread = {place: answer for place, answer in enumerate(answers) if not answer.is_over}
    with shared.running([answer.request for answer in unread.values()]):
        while unread:
            shared.advance_until(
                lambda: any(each.has_news(streams) for each in _started(unread.values()))
            )
            for place, answer in list(zip(unread, _started(unread.values()), strict=False)):
                for piece in answer.take():
                    yield place, piece
                if answer.is_over:
                    del unread[place]


def _started(answers: Iterable[Answer]) -> Iterator[Answer]:
    """Requests start in their order, so a long queue need not be gone through at each step."""
    return takewhile(lambda each: each.request.cached or each.request.is_finished, answers)
