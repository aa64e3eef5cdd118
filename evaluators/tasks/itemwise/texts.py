"""Texts and pairs of texts as rows."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import repeat
from pathlib import Path
from typing import Any

from routetune.evaluators.data.raw.processor import TextSteps
from routetune.evaluators.data.raw.tokenizing import IDS, MASKS, Tokenizer, text_inputs
from routetune.evaluators.errors import ModelError
from routetune.evaluators.model.specs import ModelInfo
from routetune.evaluators.model.tensors import Array, Tensors
from routetune.evaluators.tasks.inputs import require_in_table
from routetune.evaluators.tasks.itemwise.feed import Feed
from routetune.evaluators.tasks.itemwise.request import Row


class TextFeed(Feed):
    """A row's `values` are its ids and their segments, or None for a lone text's usual one."""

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
        are_texts = set(map(type, items)) == {str}
        for place, item in enumerate(() if are_texts else items, start):
            _require_text(item, place, takes_pairs=options.get("pairs", False))
        truncate, offsets = options.get("truncate"), options.get("offsets", False)
        tokenizer = self.tokenizer if truncate is None else self._tokenizer(cuts=bool(truncate))
        found = tokenizer.encode_all(items, options.get("prefix"), offsets=offsets)
        lengths = list(map(len, found))
        self._require_room(lengths, start)
        is_plain = are_texts and tokenizer.has_one_segment
        values = [(each.ids, None if is_plain else each.type_ids) for each in found]
        kinds = repeat(None) if self._hides_padding else lengths
        contexts = zip(items, found, strict=True) if offsets else repeat(None)
        return list(map(Row, values, kinds, lengths, contexts))

    def shapes(self, row: Row) -> dict[str, tuple[int, ...]]:
        return {spec.name: (row.tokens,) for spec in self._inputs}

    def tensors(self, rows: Sequence[Row], tokens: int) -> Tensors:
        for row in rows:
            start = max(tokens, 1) - row.tokens if self._steps.pads_left else 0
            row.span = slice(start, start + row.tokens)
        ids, segments = zip(*(row.values for row in rows), strict=True)
        return self.tokenizer.batch(ids, self._inputs, max(tokens, 1), segments)

    def packed(self, rows: Sequence[Row]) -> tuple[Tensors, Array]:
        """The rows' checked tokens, each row after the last, and their lengths."""
        ids, segments = zip(*[row.values for row in rows], strict=True)
        tokens, lengths = self.tokenizer.packed(ids, self._inputs, segments)
        for spec in self._inputs:
            if spec.name in tokens:
                require_in_table(spec, tokens[spec.name])
        return tokens, lengths

    def can_pad(self, tokens: int, length: int) -> bool:
        return tokens <= length if self._hides_padding else tokens == length

    def _tokenizer(self, *, cuts: bool) -> Tokenizer:
        if cuts not in self._tokenizers:
            steps = replace(self._steps, cuts=cuts, max_tokens=self._most)
            self._tokenizers[cuts] = Tokenizer(self._folder, steps)
        return self._tokenizers[cuts]

    def _require_room(self, lengths: list[int], start: int) -> None:
        if self._most and max(lengths, default=0) > self._most:
            place = next(n for n, tokens in enumerate(lengths) if tokens > self._most)
            wider = ", or sweep again with a wider --dim" * (self._most != self._steps.max_tokens)
            raise ModelError(
                f"The text at index {start + place} has {lengths[place]:,} tokens, and this bundle "
                f"takes {self._most:,}. Give truncate=True to cut it{wider}."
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
