"""Word error rate: the edits that turn transcripts into the right ones, for each right word."""

import re
import unicodedata
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import ClassVar, Self

import msgspec
import numpy as np

from routetune.configs.files import decode_text
from routetune.evaluators.errors import ModelError, first_line
from routetune.evaluators.gate.scores.base import Batch, Evidence, MeanScore
from routetune.evaluators.gate.scores.stored import VOCABULARIES, vocabulary_file
from routetune.evaluators.model.tensors import Array
from routetune.evaluators.tasks.transcribe.ctc import without_repeats

_SPECIAL = re.compile(r"<[^<>]+>|\[[A-Z]+\]")
_WORD_BREAKS = str.maketrans(dict.fromkeys("|\N{LOWER ONE EIGHTH BLOCK}Ġ", " "))


class WordErrorRate(MeanScore, frozen=True):
    """Of texts, CTC scores or token ids. Without a vocabulary, a token is a word."""

    counts_may_differ: ClassVar[bool] = True
    is_error: ClassVar[bool] = True
    output: str
    blank: int | None
    """None where the output holds token ids."""
    lengths: str | None
    """The output that says how many of each row's frames are filled."""
    vocabulary: dict[int, str]

    @classmethod
    def fit(cls, evidence: Evidence) -> Self:
        """Find the output, its blank and the vocabulary."""
        name = evidence.output(
            lambda value: value.ndim >= {"f": 3, "U": 1}.get(value.dtype.kind, 2),
            "scores for each frame, or of token ids",
            r"logit|prob|token|ids|sequence",
        )
        has_text_labels = evidence.labels is None or evidence.labels.dtype.kind == "U"
        if evidence.values(name)[0].dtype.kind == "U" and has_text_labels:
            return cls(name, None, None, {})
        first = evidence.examples[0]
        sizes = (k for k, v in first.outputs.items() if v.dtype.kind in "iu" and "len" in k.lower())
        lengths = next((key for key in sizes if first.outputs[key].shape == (first.rows,)), None)
        file = vocabulary_file(evidence.settings)
        vocabulary = _read_vocabulary(file) if file else {}
        if not file and evidence.labels is not None and not _are_ids(evidence.labels):
            raise ModelError(
                f"--labels holds text, and '{name}' gives tokens. Put the model's "
                f"{' or '.join(VOCABULARIES)} beside it, or give the labels as token ids."
            )
        values = evidence.values(name)
        blank = _blank(values, vocabulary) if values[0].dtype.kind == "f" else None
        reading = "token ids" if blank is None else f"CTC scores with the blank {blank}"
        words = f"{file.name} spells its words" if file else "each token counts as a word"
        evidence.notes.append(f"'{name}' is taken for {reading}, and {words}.")
        return cls(name, blank, lengths, vocabulary)

    def truth(self, reference: Batch, labels: Array | None) -> Array:
        """Each row's transcript."""
        if labels is None:
            return np.array(self._transcripts(reference))
        if labels.dtype.kind == "U":
            return labels.reshape(-1)
        rows = labels.astype(np.int64).reshape(len(labels), -1)
        return np.array([self._spelled(row[row >= 0]) for row in rows])

    def record(self, batch: Batch, truth: Array) -> list[Array]:
        """Each row's edits, and its number of right words."""
        return [word_errors(self._transcripts(batch), truth)]

    def _transcripts(self, batch: Batch) -> list[str]:
        value = batch.output(self.output)
        if value.dtype.kind == "U":
            return list(map(str, value))
        rows = (value if self.blank is None else value.argmax(-1)).reshape(batch.rows, -1)
        lengths = batch.outputs[self.lengths] if self.lengths else [None] * batch.rows
        transcripts = []
        for row, length in zip(rows, lengths, strict=True):
            tokens = row[:length].astype(np.int64)
            if self.blank is not None:
                tokens = without_repeats(tokens)
            transcripts.append(self._spelled(tokens[tokens >= 0]))
        return transcripts

    def _spelled(self, tokens: Array) -> str:
        kept = [token for token in tokens.tolist() if token != self.blank]
        if not self.vocabulary:
            return " ".join(map(str, kept))
        return "".join(self.vocabulary.get(token, "") for token in kept)


def error_rate(transcripts: Iterable[str], truth: Iterable[str]) -> float:
    """The edits for each right word. Where there are none, each edit counts in full."""
    edits, right_words = word_errors(transcripts, truth).sum(axis=0)
    return float(edits / max(right_words, 1))


def word_errors(transcripts: Iterable[str], truth: Iterable[str]) -> Array:
    """A row for each transcript: its edits, and the number of right words."""
    pairs = zip(map(words, transcripts), map(words, truth), strict=True)
    return np.array([(edits(heard, said), len(said)) for heard, said in pairs], np.float64)


def words(text: str) -> list[str]:
    """A transcript's words, without letter case or any punctuation but apostrophes."""
    text = unicodedata.normalize("NFKC", text).casefold().replace("’", "'")
    spaced = (" " if c != "'" and unicodedata.category(c).startswith("P") else c for c in text)
    return "".join(spaced).split()


def edits(heard: Sequence[str], said: Sequence[str]) -> int:
    """The Levenshtein distance between two lists of words."""
    target = np.array(said, str)
    places = np.arange(len(said) + 1)
    distances = places
    for count, word in enumerate(heard, 1):
        best = np.minimum(distances[1:] + 1, distances[:-1] + (target != word))
        # An insertion costs one more than the cell to its left, which a running minimum gives.
        distances = np.minimum.accumulate(np.concatenate([[count], best]) - places) + places
    return int(distances[-1])


def _are_ids(labels: Array) -> bool:
    return labels.dtype.kind != "U" or all(re.fullmatch(r"[\d\s,;]*", row) for row in labels.flat)


def _blank(values: list[Array], vocabulary: dict[int, str]) -> int:
    """The commonest token that spells nothing. Without a vocabulary, 0 or, as in NeMo, the last."""
    last = values[0].shape[-1] - 1
    best = np.concatenate([value.argmax(-1).reshape(-1) for value in values])
    if not vocabulary:
        return last if np.mean(best == last) > 0.5 else 0
    silent = [token for token in range(last + 1) if not vocabulary.get(token)]
    return max(silent, key=lambda token: np.count_nonzero(best == token), default=0)


def _read_vocabulary(file: Path) -> dict[int, str]:
    """What each token adds to a transcript. Special tokens add nothing."""
    try:
        text = decode_text(file.read_bytes())
        if file.suffix == ".json":
            numbers = msgspec.json.decode(text, type=dict[str, int])
        else:
            lines = (line.rpartition(" ") for line in text.splitlines() if line.strip())
            numbers = {token or " ": int(number) for token, _, number in lines}
    except (OSError, ValueError) as error:
        raise ModelError(
            f"{file} is not a readable vocabulary ({first_line(error)}). It must give each token "
            "its number."
        ) from None
    return {
        number: "" if _SPECIAL.fullmatch(token) else token.translate(_WORD_BREAKS)
        for token, number in numbers.items()
    }
