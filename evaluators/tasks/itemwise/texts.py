"""Texts and pairs of texts as rows."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from routetune.evaluators.data.raw.processor import TextSteps
from routetune.evaluators.data.raw.tokenizing import IDS, MASKS, Tokenizer, text_inputs
from routetune.evaluators.errors import ModelError
from routetune.evaluators.model.specs import ModelInfo
from routetune.evaluators.model.tensors import Tensors
from routetune.evaluators.tasks.itemwise.feed import Feed
from routetune.evaluators.tasks.itemwise.request import Row


class TextFeed(Feed):
    """A row's `values` are its ids and their segments."""

    chunk = 1024  # Enough for the lengths in a batch to be nearly equal.
    pads = True

    def __init__(
        self, info: ModelInfo, steps: TextSteps, folder: Path, *, any_length: bool = False
    ) -> None:
        """With `any_length`, only the model limits a text, and not the range that was gated."""
        super().__init__(info)
        self._steps = steps
        self._folder = folder
        self._inputs = text_inputs(info.inputs)
        has_mask = any(spec.name in MASKS for spec in self._inputs)
        self._hides_padding = has_mask and not info.reads_padding
        gated = None if any_length else max(profile.max[IDS][1] for profile in info.profiles)
        self._most = min(filter(None, (gated, steps.max_tokens)), default=None)
        self._cuts_unasked = steps.cuts and self._most == steps.max_tokens
        self._tokenizers: dict[bool, Tokenizer] = {}
        self.tokenizer = self._tokenizer(cuts=self._cuts_unasked)

    def rows(self, items: Sequence[Any], start: int, **options: Any) -> list[Row]:
        """The options are `truncate`, `pairs`, `prefix` and `offsets`.

        Without `truncate`, or with None, a text is cut only where the model's library cuts it.
        With `offsets`, a row's `context` is its text and the library's `Encoding` of it.
        """
        for place, item in enumerate(items, start):
            _require_text(item, place, takes_pairs=options.get("pairs", False))
        truncate, offsets = options.get("truncate"), options.get("offsets", False)
        tokenizer = self.tokenizer if truncate is None else self._tokenizer(cuts=bool(truncate))
        rows = []
        for place, found in enumerate(tokenizer.encode_all(items, options.get("prefix"))):
            ids = found.ids
            self._require_room(len(ids), start + place)
            kind = None if self._hides_padding else len(ids)
            context = (items[place], found) if offsets else None
            rows.append(Row((ids, found.type_ids), kind, len(ids), context))
        return rows

    def shapes(self, row: Row) -> dict[str, tuple[int, ...]]:
        return {spec.name: (row.tokens,) for spec in self._inputs}

    def tensors(self, rows: Sequence[Row], tokens: int) -> Tensors:
        for row in rows:
            start = max(tokens, 1) - row.tokens if self._steps.pads_left else 0
            row.span = slice(start, start + row.tokens)
        ids, segments = zip(*(row.values for row in rows), strict=True)
        return self.tokenizer.batch(ids, self._inputs, max(tokens, 1), segments)

    def can_pad(self, tokens: int, length: int) -> bool:
        return tokens <= length if self._hides_padding else tokens == length

    def _tokenizer(self, *, cuts: bool) -> Tokenizer:
        if cuts not in self._tokenizers:
            steps = replace(self._steps, cuts=cuts, max_tokens=self._most)
            self._tokenizers[cuts] = Tokenizer(self._folder, steps)
        return self._tokenizers[cuts]

    def _require_room(self, tokens: int, place: int) -> None:
        if self._most and tokens > self._most:
            wider = ", or sweep again with a wider --dim" * (self._most != self._steps.max_tokens)
            raise ModelError(
                f"The text at index {place} has {tokens:,} tokens, and this bundle takes "
                f"{self._most:,}. Give truncate=True to cut it{wider}."
            )


def _require_text(item: object, place: int, *, takes_pairs: bool) -> None:
    if isinstance(item, str):
        return
    is_pair = isinstance(item, tuple | list) and [isinstance(e, str) for e in item] == [True] * 2
    if not (takes_pairs and is_pair):
        wanted = "texts, or pairs of texts" if takes_pairs else "texts"
        raise ModelError(
            f"This call takes {wanted}, and was given a {type(item).__name__} at index {place}."
        )
