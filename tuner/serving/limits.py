"""How much a request may hold, and how many may be under way."""

from collections.abc import Iterator, Sized
from contextlib import contextmanager
from dataclasses import dataclass

from routetune.serving.refusals import Refusal, bad_field


@dataclass(frozen=True)
class Limits:
    """The flags of `tune serve`."""

    upload_bytes: int = 64 << 20
    text_bytes: int = 4 << 20
    """Of a body that holds texts. Tokenizing takes about a hundred times their size in memory."""
    items: int = 2048
    """As many as OpenAI's embeddings take, so that clients' own batches fit."""
    pixels: int = 50_000_000
    audio_s: float = 600
    queue: int = 256
    """Of each model's requests, waiting or running."""
    stall_s: float = 60
    """How long a client may send nothing of its body, or read nothing of its answer."""

    def require_items(self, field: str, items: Sized) -> None:
        """Refuse a list that is empty or too long."""
        if not len(items):
            raise bad_field(field, "is empty. Send at least one item.")
        if len(items) > self.items:
            message = (
                f"'{field}' makes {len(items):,} items, and the limit is {self.items:,}. Send "
                "several requests, or raise --max-items."
            )
            raise Refusal(413, message, field)


@dataclass
class Room:
    """A quantity that requests hold while they are under way. Only the event loop uses it."""

    size: int
    when_full: str
    taken: int = 0

    @contextmanager
    def holding(self, amount: int = 1) -> Iterator[None]:
        """Hold so much, or refuse at once."""
        if self.taken + amount > self.size:
            raise Refusal(429, f"{self.when_full} Try again later.")
        self.taken += amount
        try:
            yield
        finally:
            self.taken -= amount
