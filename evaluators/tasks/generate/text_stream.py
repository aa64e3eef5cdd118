"""Turns a decoder's tokens into text as they come."""

from collections.abc import Sequence
from functools import cached_property

from routetune.evaluators.data.raw.tokenizing import Tokenizer

# How a token reads can depend on those before it, as for a leading space.
_CONTEXT_TOKENS = 4
_TIDIED = (" .", " ?", " !", " ,", " ' ", " n't", " 'm", " 's", " 've", " 're")
_UNFINISHED = "\N{REPLACEMENT CHARACTER}"


class TextStream:
    """The text of an answer, in pieces that join to what decoding all of it at once gives.

    It holds back a character whose bytes have not all come, and what may be the start of a stop.
    """

    def __init__(
        self,
        tokenizer: Tokenizer,
        prompt: Sequence[int],
        stops: Sequence[str],
        *,
        tidies: bool = False,
    ) -> None:
        """If it `tidies`, it drops spaces as Transformers' `clean_up_tokenization_spaces` does."""
        self._tidied = _TIDIED if tidies else ()
        self.has_stopped = False
        self._tokenizer = tokenizer
        self.stops = stops
        self._before = _context(tokenizer, prompt)
        self._unread: list[int] = []
        self._held = ""

    def add(self, token: int) -> str:
        """Return the text that is now certain."""
        if token in self._tokenizer.special_ids:
            return ""
        self._unread.append(token)
        text = self._unread_text()
        # One bad byte spoils a whole run of byte tokens, so a run is read only once it has ended.
        is_in_a_run = token in self._tokenizer.byte_ids
        is_stop = any(stop in self._held + text for stop in self.stops)
        may_be_tidied = self._tidied and " " in text[-3:]
        if (
            not text
            or text.endswith(_UNFINISHED)
            or ((is_in_a_run or may_be_tidied) and not is_stop)
        ):
            return ""
        self._before = self._unread
        self._unread = []
        return self._released(text)

    def end(self) -> str:
        """Return what was held back."""
        if self.has_stopped:
            return ""
        return self._released(self._unread_text()) + self._held

    def of_one(self, token: int) -> str:
        """How a token reads on its own, with any space that it begins with."""
        known, whole = (self._tokenizer.decode(self._anchor + end) for end in ([], [token]))
        return whole.removeprefix(known)

    @cached_property
    def _anchor(self) -> list[int]:
        return _context(self._tokenizer, self._tokenizer.encode_raw("a"))

    def _unread_text(self) -> str:
        known = self._tokenizer.decode(self._before)
        whole = self._tokenizer.decode(self._before + self._unread)
        if whole.startswith(known):
            return whole[len(known) :]
        return self._tokenizer.decode(self._unread)  # Its bytes have spoilt the prompt's last ones.

    def _released(self, text: str) -> str:
        for spaced in self._tidied:
            text = text.replace(spaced, spaced.strip())
        if not self.stops:
            return text
        text = self._held + text
        if places := [text.index(stop) for stop in self.stops if stop in text]:
            self.has_stopped = True
            self._held = ""
            return text[: min(places)]
        doubtful = (
            place
            for place in range(len(text))
            if any(stop.startswith(text[place:]) for stop in self.stops)
        )
        certain = next(doubtful, len(text))
        self._held = text[certain:]
        return text[:certain]


def _context(tokenizer: Tokenizer, prompt: Sequence[int]) -> list[int]:
    """The prompt's last tokens, from one that begins a character."""
    tokens = [token for token in prompt if token not in tokenizer.special_ids]
    start = max(0, len(tokens) - _CONTEXT_TOKENS)
    while start and (
        tokens[start] in tokenizer.byte_ids
        or tokenizer.decode(tokens[start : start + _CONTEXT_TOKENS])[:1] in ("", _UNFINISHED)
    ):
        start -= 1
    return tokens[start:]
