"""Makes batches of texts or prompts for one model."""

import statistics
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Protocol

import numpy as np

from routetune.configs.settings import Settings
from routetune.evaluators.data.raw import sizes
from routetune.evaluators.data.raw.processor import USUAL_TOKENS, Processor
from routetune.evaluators.data.raw.sizes import Asked, Shape
from routetune.evaluators.data.raw.texts import Item
from routetune.evaluators.data.raw.tokenizing import IDS, Tokenizer, text_inputs
from routetune.evaluators.model import chat
from routetune.evaluators.model.reference import Reference, longest_run
from routetune.evaluators.model.specs import TensorSpec
from routetune.evaluators.model.tensors import Tensors


class Batcher(Protocol):
    """Prepares one kind of raw data."""

    noun: str
    processor: Processor
    """As it is used here, which may be with the user's own limit."""
    batch: tuple[int, int, int]
    """The least, the timed and the largest number of rows."""

    def tensors(self, items: Sequence[Item]) -> Tensors:
        """One sample, with a row for each item."""

    def ranged(self, settings: Settings, seen: Sequence[Shape]) -> Settings:
        """The settings, with a range of shapes that holds these samples."""

    def notes(self) -> list[str]:
        """What the user should know of the samples that were made."""


class TextBatcher:
    """Pads each batch to its longest text, or to the length that is asked for."""

    noun = "text"

    def __init__(
        self,
        processor: Processor,
        folder: Path,
        inputs: Sequence[TensorSpec],
        outputs: Sequence[TensorSpec],
        settings: Settings,
    ) -> None:
        assert processor.text is not None
        self.processor = processor
        self._inputs = text_inputs(inputs)
        ids = self._inputs[0]
        self.batch = sizes.batch_sizes(ids, Asked.of(ids, 0, inputs, settings), settings)
        self._length = Asked.of(ids, 1, inputs, settings)
        self._own_limit = processor.text.max_tokens or USUAL_TOKENS
        self._fitting = sizes.fitting_length(self.batch[2], outputs)
        self._limit = _least(processor.text.max_tokens, self._length.high)
        self._tokenizer = Tokenizer(
            folder, replace(processor.text, max_tokens=self._limit, cuts=True)
        )
        self._lengths: list[int] = []
        self._notes: list[str] = []

    def tensors(self, items: Sequence[Item]) -> Tensors:
        rows, segments = zip(*map(self._tokenizer.encode_with_segments, items), strict=True)
        self._lengths += map(len, rows)
        return self._tokenizer.batch(rows, self._inputs, self._length.low or 1, segments)

    def ranged(self, settings: Settings, seen: Sequence[Shape]) -> Settings:
        """All that the model takes is gated. A batch of the texts' mean length is timed.

        That is what a task runs, since it sorts texts by length and so pads them very little.
        """
        fewest, timed, most = self.batch
        rows = min(timed, max(shape[0] for shape in seen))
        lengths = [length for _, length in seen]
        usual = self._length.opt or max(
            round(statistics.fmean(self._lengths)), self._length.low or 1
        )
        shortest = self._length.low or min(len(self._tokenizer.encode("")) or 1, usual, *lengths)
        longest = self._length.high or self._longest(settings, max(usual, *lengths))
        return sizes.with_range(
            settings, self._inputs, (fewest, shortest), (rows, usual), (most, longest)
        )

    def notes(self) -> list[str]:
        return _notes_on_lengths(self._lengths, self._limit) + self._notes

    def _longest(self, settings: Settings, seen: int) -> int:
        """A table of positions may be shorter than the model's files say, so it is tried."""
        wanted = min(self._own_limit, self._fitting)
        if wanted <= seen or settings.profiles:
            return seen
        assert settings.model is not None
        try:
            reference = Reference(settings.model, settings.plugins)
        except Exception:  # Computing the references will say why.
            return seen
        token = self._tokenizer.encode("a")[-1:]

        def inputs(length: int) -> Tensors:
            return self._tokenizer.batch([token * length] * self.batch[0], self._inputs)

        longest = longest_run(lambda n: reference.try_to_run(inputs(n)) is not None, seen, wanted)
        if longest == self._fitting < self._own_limit:
            self._notes = [
                f"To spare memory, the engine takes up to {longest:,} of the model's "
                f"{self._own_limit:,} tokens. --dim can give it more, or a smaller batch."
            ]
        return longest


class PromptBatcher:
    """Makes each prompt a sample of its own, without padding, as a decoder takes it."""

    noun = "prompt"
    batch = (1, 1, 1)

    def __init__(self, processor: Processor, folder: Path, settings: Settings) -> None:
        assert processor.text is not None
        self.processor = processor
        self._limit = _least(processor.text.max_tokens, settings.prompt_tokens)
        # A score judges the texts themselves, and not answers to them.
        template = chat.read(settings.model) if settings.model and not settings.score else None
        self._tokenizer = Tokenizer(folder, processor.text, template)
        self._lengths: list[int] = []

    def tensors(self, items: Sequence[Item]) -> Tensors:
        ids = self._tokenizer.encode(str(items[0]))
        ids = self._tokenizer.cut(ids, self._limit or len(ids))
        self._lengths.append(len(ids))
        return {IDS: np.array([ids], np.int64)}

    def ranged(self, settings: Settings, seen: Sequence[Shape]) -> Settings:
        """A decoder's profiles follow from its prompts already."""
        return settings

    def notes(self) -> list[str]:
        return _notes_on_lengths(self._lengths, self._limit)


def _least(*limits: int | None) -> int | None:
    return min(filter(None, limits), default=None)


def _notes_on_lengths(lengths: Sequence[int], limit: int | None) -> list[str]:
    note = f"They have {min(lengths):,} to {max(lengths):,} tokens."
    if full := sum(length == limit for length in lengths):
        note += f" Longer ones are cut at that limit, which {full:,} reached."
    return [note]
