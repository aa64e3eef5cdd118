"""Tells which tokens begin a word."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from routetune.evaluators.data.raw.processor import TOKENIZER
from routetune.evaluators.data.raw.tokenizing import vocabulary_of
from routetune.evaluators.model.companions import document
from routetune.evaluators.model.tensors import Array

_SPACES = ("▁", "Ġ", " ")  # As SentencePiece, byte-level BPE and others write one.


class Word(NamedTuple):
    """The place of its first token, and its characters in the text."""

    token: int
    start: int
    end: int


class Words:
    """Reads the tokenizer in a folder.

    WordPiece marks the tokens that carry a word on. With any other, a word ends only at a space.
    """

    def __init__(self, folder: Path) -> None:
        stated = document(folder / TOKENIZER)
        model, added = stated["model"], stated.get("added_tokens") or []
        vocabulary = vocabulary_of(model)
        self._pieces = {number: piece for piece, number in vocabulary.items()}
        self._pieces |= {token["id"]: token["content"] for token in added}
        self._mark = model.get("continuing_subword_prefix")
        self._unknown = model.get("unk_id", vocabulary.get(model.get("unk_token")))
        self._framing = {token["id"] for token in added if token["special"]} - {self._unknown}

    def of_text(self, text: str, encoding: Any) -> list[Word]:
        """The words of a text, as Transformers' pipeline finds them."""
        words: list[Word] = []
        tokens = zip(encoding.ids, encoding.offsets, encoding.special_tokens_mask, strict=True)
        for place, (token, (start, end), is_added) in enumerate(tokens):
            if is_added:
                continue
            if self._mark:
                carries_on = len(self._pieces[token]) != end - start
            else:
                carries_on = start > 0 and " " not in text[start - 1 : start + 1]
            if words and carries_on and token != self._unknown:
                words[-1] = words[-1]._replace(end=end)
            else:
                words.append(Word(place, start, end))
        return words

    def first_tokens(self, ids: Array, is_real: Array) -> Array:
        """Which of a batch's tokens begin a word, for a stored sample that has no text."""
        found = np.zeros(ids.shape, bool)
        for row, (own, real) in enumerate(zip(ids, is_real, strict=True)):
            found[row, list(self._firsts(own.tolist(), real))] = True
        return found

    def _firsts(self, ids: list[int], is_real: Array) -> Iterator[int]:
        places = (n for n, token in enumerate(ids) if is_real[n] and token not in self._framing)
        before = None
        for place in places:
            piece = self._pieces.get(ids[place], "")
            is_spaced = piece.startswith(_SPACES) or before in _SPACES
            begins = not piece.startswith(self._mark) if self._mark else is_spaced
            if begins or before is None or ids[place] == self._unknown:
                yield place
            before = piece
