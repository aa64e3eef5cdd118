"""The text of a clip, as its pieces are heard."""

from collections.abc import Callable, Sequence

from routetune.evaluators.generation.request import Request
from routetune.evaluators.generation.sharing import SharedScheduler
from routetune.evaluators.tasks.reading import Reading


class Transcript(Reading):
    """It gives a text for each piece of the clip, in their order. Its fields grow as it is read."""

    def __init__(
        self,
        pieces: Sequence[Request | str],
        shared: SharedScheduler | None = None,
        decode: Callable[[Sequence[int]], str] = str,
        prefix: int = 0,
    ) -> None:
        """A piece is its text, or a request whose tokens after the `prefix` decode to that."""
        super().__init__([each for each in pieces if isinstance(each, Request)], shared)
        self.text = ""
        self.new_tokens = 0
        self._pieces = list(reversed(pieces))
        self._decode = decode
        self._prefix = prefix
        self._reason = "stop"

    def has_news(self, streams: bool) -> bool:
        return all(isinstance(each, str) or each.is_finished for each in self._pieces[-1:])

    def take(self) -> list[str]:
        texts = []
        while self._pieces and self.has_news(True) and not self.finish_reason:
            if words := self._heard(self._pieces.pop()).split():
                texts.append(" " * bool(self.text) + " ".join(words))
                self.text += texts[-1]
        if not self._pieces:
            self.finish_reason = self.finish_reason or self._reason
        return texts

    def _heard(self, piece: Request | str) -> str:
        if isinstance(piece, str):
            return piece
        piece.raise_if_failed()
        self.new_tokens += len(piece.tokens) - self._prefix
        if piece.tokens[-1] not in piece.stop:
            self._reason = "length"
        return self._decode(piece.tokens[self._prefix :])
