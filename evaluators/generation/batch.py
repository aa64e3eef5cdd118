"""What the scheduler asks of whatever holds the cache."""

from collections.abc import Callable, Sequence
from typing import Protocol

from routetune.evaluators.generation.request import Request
from routetune.evaluators.model.tensors import Array, Tensors

Prefill = Callable[[Request], tuple[Array, Tensors]]
"""Caches a request's first `cached` tokens. Returns the last one's logits, and the cache."""


class Batch(Protocol):
    """The caches of the running requests, a row for each, and the engine that extends them."""

    max_rows: int

    def prefill_count(self, lengths: Sequence[int]) -> int:
        """How many of these prompts, from the first on, to prefill in one call."""

    def prefill(self, requests: Sequence[Request]) -> Sequence[Array]:
        """Cache each request's first `cached` tokens, and return the last one's logits."""

    def adopt(self, request: Request, cache: Tensors) -> None:
        """Take this cache of one row as the request's, in place of a prefill."""

    def start_step(self, requests: Sequence[Request]) -> Callable[[], list[int]]:
        """Feed each request its next token. Return what waits for the tokens that follow.

        The caches of all other requests are dropped.
        """

    def can_run_ahead(self, requests: Sequence[Request]) -> bool:
        """Whether their next step can start before the last one's tokens have been read."""

    def close(self) -> None:
        """Free the caches."""
