"""Reads answers out of the scheduler, as tokens or as text."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import takewhile

from routetune.evaluators.generation.logprobs import LogprobRecorder, Scored
from routetune.evaluators.generation.request import Request
from routetune.evaluators.generation.sharing import SharedScheduler
from routetune.evaluators.tasks.generate.text_stream import TextStream
from routetune.evaluators.tasks.reading import Reading

Piece = int | str


@dataclass(frozen=True)
class Logprob:
    """A token, and the natural logarithm of the probability that the model gave it."""

    token: int
    text: str
    logprob: float
    top: tuple["Logprob", ...] = ()
    """The likeliest tokens at its place, best first."""


class Reply(Reading):
    """The answer to one prompt. Its fields grow as it is read."""

    def __init__(
        self, request: Request, shared: SharedScheduler, text: TextStream | None, *, as_text: bool
    ) -> None:
        """`text` is needed for an answer `as_text`, and to look for stop texts."""
        super().__init__([request], shared)
        self.request = request
        self.as_text = as_text
        self.prompt_tokens = len(request.tokens if request.source is None else request.source)
        self.tokens: list[int] = []
        """The new ids, with the one that stopped it."""
        self.logprobs: list[Logprob] = []
        """If they were asked for, one for each of `tokens`."""
        self._text = text
        self._texts: list[str] = []
        if request.is_finished:
            self.finish_reason = "length"

    def __repr__(self) -> str:
        names = ("text", "finish_reason", "prompt_tokens", "new_tokens")
        return f"Reply({', '.join(f'{name}={getattr(self, name)!r}' for name in names)})"

    @property
    def text(self) -> str:
        """Without the stop."""
        return "".join(self._texts)

    @property
    def new_tokens(self) -> int:
        """How many tokens were made for it."""
        return len(self.tokens)

    @property
    def cached_tokens(self) -> int:
        """How many of the prompt's tokens an earlier request had computed."""
        return self.request.reused

    def has_news(self, streams: bool) -> bool:
        """Only a stream, or a text that may end it, needs each token."""
        needs_each = streams or bool(self._text and self._text.stops)
        is_behind = self.request.prompt_tokens + len(self.tokens) < len(self.request.tokens)
        return self.request.is_finished or (needs_each and is_behind)

    def take(self) -> list[Piece]:
        # Read first: another thread may add the last token, and finish, at any moment.
        was_finished = self.request.is_finished
        pieces: list[Piece] = []
        for token in self.request.tokens[self.request.prompt_tokens + len(self.tokens) :]:
            if not self.finish_reason:
                pieces.append(self._piece(token))
        if was_finished and not self.finish_reason:
            self.request.raise_if_failed()
            self._texts.append(self._text.end() if self._text else "")
            pieces += self._texts[-1:] if self.as_text else []
            is_stopped = self.request.tokens[-1] in self.request.stop
            is_stopped |= bool(self._text and self._text.has_stopped)
            self.finish_reason = "stop" if is_stopped else "length"
        return [piece for piece in pieces if piece != ""]

    def _piece(self, token: int) -> Piece:
        if isinstance(recorder := self.request.sampler, LogprobRecorder):
            place = len(self.tokens)
            top = tuple(map(self._logprob, recorder.rivals[place]))
            self.logprobs.append(self._logprob(recorder.chosen[place], top))
        self.tokens.append(token)
        text = ""
        if self._text and token not in self.request.stop:
            self._texts.append(text := self._text.add(token))
            if self._text.has_stopped:
                self.finish_reason = "stop"
                self.close()
        return text if self.as_text else token

    def _logprob(self, scored: Scored, top: tuple[Logprob, ...] = ()) -> Logprob:
        token, logprob = scored
        return Logprob(token, self._text.of_one(token) if self._text else "", logprob, top)


def read(
    replies: Sequence[Reply], shared: SharedScheduler, *, streams: bool
) -> Iterator[tuple[int, Piece]]:
    """Yield each piece with its reply's place. Closing the iterator withdraws the requests."""
    unread = {place: reply for place, reply in enumerate(replies) if not reply.finish_reason}
    with shared.running([reply.request for reply in unread.values()]):
        while unread:
            shared.advance_until(
                lambda: any(each.has_news(streams) for each in _started(unread.values()))
            )
            for place, reply in list(zip(unread, _started(unread.values()), strict=False)):
                for piece in reply.take():
                    yield place, piece
                if reply.finish_reason:
                    del unread[place]


def _started(replies: Iterable[Reply]) -> Iterator[Reply]:
    """Requests start in their order, so a long queue need not be gone through at each step."""
    return takewhile(lambda each: each.request.has_begun or each.request.is_finished, replies)
