"""One prompt and its answer, while the scheduler works on it."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass

from routetune.configs.errors import MachineError
from routetune.evaluators.errors import first_line
from routetune.evaluators.model.tensors import Array

Sampler = Callable[[Array], int]
"""Picks the next token from one position's logits."""


@dataclass(eq=False)
class Request:
    """A sequence of tokens that grows until it stops, or has reached its length."""

    tokens: list[int]
    """The prompt, and then the answer so far."""
    length: int
    """How many tokens it may come to."""
    sampler: Sampler | None = None
    """None takes the likeliest token."""
    stop: Collection[int] = ()
    source: Array | None = None
    """What an encoder reads before the answer begins: token ids, or a clip's features."""
    cached: int = 0
    """How many of its tokens the engine has been given."""
    reused: int = 0
    """How many of its prompt's tokens it found in the cache."""
    shares: bool = True
    """Whether it may reuse the pages of other requests, and they its own."""
    has_begun: bool = False
    is_finished: bool = False
    failure: BaseException | None = None
    """What ended it early, if the engine failed."""

    def __post_init__(self) -> None:
        self.prompt_tokens = len(self.tokens)

    def choose(self, logits: Array) -> int:
        """Return the token that follows the cached ones. Within the prompt, that is known."""
        if self.cached < len(self.tokens):
            return self.tokens[self.cached]
        return self.pick(logits)

    def pick(self, logits: Array) -> int:
        """Return the token that follows all those that are known."""
        return self.sampler(logits) if self.sampler else int(logits.argmax())

    def append(self, token: int) -> None:
        """Add a token to the answer, which may end it."""
        self.tokens.append(token)
        if token in self.stop or len(self.tokens) >= self.length:
            self.is_finished = True

    def raise_if_failed(self) -> None:
        """For a caller whose request ended in a step that another caller made."""
        if self.failure:
            raise MachineError(f"Generation broke off: {first_line(self.failure)}.")


class Feeder:
    """A sampler that keeps the engine's logits, and answers with the given tokens."""

    def __init__(self, answer: Sequence[int]) -> None:
        self.rows: list[Array] = []
        self._answer = answer

    def __call__(self, logits: Array) -> int:
        self.rows.append(logits.copy())
        return self._answer[len(self.rows) - 1]
