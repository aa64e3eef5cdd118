"""Turns texts into a model's inputs, with the `tokenizers` library."""

import json
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from routetune.evaluators.data.raw.configuration import document
from routetune.evaluators.data.raw.processor import TOKENIZER, TextSteps, data_library
from routetune.evaluators.errors import ModelError, first_line
from routetune.evaluators.model.specs import TensorSpec, describe
from routetune.evaluators.model.tensors import Tensors

IDS = "input_ids"
_MASKS = ("attention_mask", "input_mask")
_SEGMENTS = ("token_type_ids", "segment_ids")


class Tokenizer:
    """The tokenizer in a folder. It cuts a text at the steps' limit, and pads only when asked."""

    def __init__(self, folder: Path, steps: TextSteps) -> None:
        self._steps = steps
        library = data_library("tokenizers")
        # The file may hold the padding and the limit of whoever last used it.
        stated = {**document(folder / TOKENIZER), "padding": None, "truncation": None}
        if steps.max_tokens:
            stated["truncation"] = {
                "max_length": steps.max_tokens,
                "direction": "Right",
                "strategy": "LongestFirst",
                "stride": 0,
            }
        try:
            loaded = library.Tokenizer.from_str(json.dumps(stated))
            # From version 1 of the library, only a compiled tokenizer encodes.
            self._tokenizer = loaded.compile() if hasattr(loaded, "compile") else loaded
        except Exception as error:  # Before version 1, it raises nothing more specific.
            raise ModelError(
                f"{folder / TOKENIZER} is not a tokenizer: {first_line(error)}. Download it again."
            ) from None
        self._segment = self._tokenizer.encode("a").type_ids[0]

    def encode(self, text: str) -> list[int]:
        """A text's token ids, with the special ones that the model expects."""
        return self.encode_with_segments(text)[0]

    def encode_with_segments(self, item: str | tuple[str, str]) -> tuple[list[int], list[int]]:
        """The token ids of a text or a pair, and the segment that each token is in."""
        first, *rest = [item] if isinstance(item, str) else item
        texts = [self._steps.prefix + first, *rest]
        texts = [text.lower() for text in texts] if self._steps.lower_case else texts
        if rest:  # Both versions of the library take a pair in this form.
            (encoded,) = self._tokenizer.encode_batch([tuple(texts)])
        else:
            encoded = self._tokenizer.encode(texts[0])
        return list(encoded.ids), list(encoded.type_ids)

    def encode_as_written(self, text: str) -> list[int]:
        """The ids of a text that has its special tokens already."""
        return list(self._tokenizer.encode(text, add_special_tokens=False).ids)

    def batch(
        self,
        rows: Sequence[Sequence[int]],
        inputs: Sequence[TensorSpec],
        least_length: int = 1,
        segments: Sequence[Sequence[int]] = (),
    ) -> Tensors:
        """The inputs for these rows of ids, padded to the longest. Pairs need `segments`."""
        length = max(least_length, *map(len, rows))
        ids = np.full((len(rows), length), self._steps.pad_id, np.int64)
        mask, types = np.zeros_like(ids), np.zeros_like(ids)
        for number, row in enumerate(rows):
            start = length - len(row) if self._steps.pads_left else 0
            ids[number, start : start + len(row)] = row
            mask[number, start : start + len(row)] = 1
            types[number, start : start + len(row)] = (
                segments[number] if segments else self._segment
            )
        values = {IDS: ids} | dict.fromkeys(_MASKS, mask)
        values |= dict.fromkeys(_SEGMENTS, types)
        return {spec.name: values[spec.name].astype(spec.dtype) for spec in inputs}


def text_inputs(inputs: Sequence[TensorSpec]) -> list[TensorSpec]:
    """Those of a model's inputs that a tokenizer fills, ids first. It must need no others."""
    filled = [spec for spec in inputs if spec.name in (IDS, *_MASKS, *_SEGMENTS)]
    lacking = [spec for spec in inputs if spec not in filled and spec.default is None]
    is_rows_of_tokens = all(len(spec.dims or ()) == 2 for spec in filled)
    if lacking or not is_rows_of_tokens or IDS not in (spec.name for spec in filled):
        raise ModelError(
            f"A tokenizer gives {IDS}, {_MASKS[0]} and {_SEGMENTS[0]}, a row for each text, but "
            f"the model takes {describe(inputs)}. Give its samples as .npz files."
        )
    return sorted(filled, key=lambda spec: spec.name != IDS)
