"""Turns text into a decoder's tokens, and its tokens into text as they come."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from routetune.evaluators.errors import ModelError, first_line
from routetune.evaluators.model.specs import ChatFormat

# How a token reads can depend on those before it, as for a leading space.
_CONTEXT_TOKENS = 4
_UNFINISHED = "\N{REPLACEMENT CHARACTER}"


class Tokenizer:
    """A bundle's tokenizer, under either interface of the `tokenizers` package."""

    def __init__(self, path: Path) -> None:
        if not path.exists():
            raise ModelError(
                "This bundle has no tokenizer, so it takes no text. Give token ids, or sweep again "
                "with the model's tokenizer.json beside it."
            )
        try:
            import tokenizers
        except ImportError:
            raise ModelError(
                "Text needs tokenizers. In routetune's folder, run pip install '.[data]'."
            ) from None
        try:
            loaded: Any = tokenizers.Tokenizer.from_file(str(path))
        except Exception as error:  # It raises no narrower class.
            raise ModelError(
                f"The bundle's tokenizer.json cannot be read: {first_line(error)}. Give token ids."
            ) from None
        # A file may be saved with a length to pad or cut to. A prompt is taken whole.
        if hasattr(loaded, "compile"):
            loaded.padding = None
            loaded.truncation = None
            loaded = loaded.compile()
        else:
            loaded.no_padding()
            loaded.no_truncation()
        self._tokenizer = loaded

    def encode(self, text: str, chat: ChatFormat | None = None) -> list[int]:
        """Return the tokens of a text, or of a user's message, with those that belong around it."""
        whole = chat.prompt(text) if chat else text
        encoded = self._tokenizer.encode(whole, add_special_tokens=chat is None)
        return [int(token) for token in encoded.ids]

    def decode(self, tokens: Sequence[int]) -> str:
        """Return the text, without special tokens."""
        return str(self._tokenizer.decode(list(tokens), skip_special_tokens=True))


class TextStream:
    """The text of an answer, piece by piece.

    It holds back a character whose bytes have not all come, and what may be the start of a stop.
    """

    def __init__(self, tokenizer: Tokenizer, prompt: Sequence[int], stops: Sequence[str]) -> None:
        self.has_stopped = False
        self._tokenizer = tokenizer
        self._stops = stops
        self._before = list(prompt[-_CONTEXT_TOKENS:])
        self._unread: list[int] = []
        self._held = ""

    def add(self, token: int) -> str:
        """Return the text that is now certain."""
        self._unread.append(token)
        text = self._unread_text()
        if not text or text.endswith(_UNFINISHED):
            return ""
        self._before = self._unread
        self._unread = []
        return self._released(self._held + text)

    def end(self) -> str:
        """Return what was held back."""
        if self.has_stopped:
            return ""
        return self._released(self._held + self._unread_text()) + self._held

    def _unread_text(self) -> str:
        known = len(self._tokenizer.decode(self._before))
        return self._tokenizer.decode(self._before + self._unread)[known:]

    def _released(self, text: str) -> str:
        if places := [text.index(stop) for stop in self._stops if stop in text]:
            self.has_stopped = True
            self._held = ""
            return text[: min(places)]
        doubtful = (
            place
            for place in range(len(text))
            if any(stop.startswith(text[place:]) for stop in self._stops)
        )
        certain = next(doubtful, len(text))
        self._held = text[certain:]
        return text[:certain]
