"""Turns texts into a model's inputs, with the `tokenizers` library."""

import json
import operator
from collections.abc import Sequence
from dataclasses import replace
from itertools import chain, takewhile
from pathlib import Path
from typing import Any

import numpy as np

from routetune.evaluators.data.raw.control_tokens import ControlTokens
from routetune.evaluators.data.raw.processor import TOKENIZER, TextSteps, data_library
from routetune.evaluators.errors import ModelError, first_line
from routetune.evaluators.model.companions import document
from routetune.evaluators.model.specs import ChatFormat, TensorSpec, describe
from routetune.evaluators.model.tensors import Array, Tensors

IDS = "input_ids"
MASKS = ("attention_mask", "input_mask")
_SEGMENTS = ("token_type_ids", "segment_ids")


class Tokenizer:
    """The tokenizer in a folder. It cuts a text if the steps say so, and pads only when asked.

    A text stays text: the name of a control token in it is spelled out like any other word.
    """

    def __init__(
        self, folder: Path, steps: TextSteps | None = None, chat: ChatFormat | None = None
    ) -> None:
        """With `chat`, each text is a user's message."""
        self._steps = steps = steps or TextSteps()
        if not (folder / TOKENIZER).is_file():
            raise ModelError(
                "This model has no tokenizer, so it takes no text. Give token ids, or sweep again "
                f"with its {TOKENIZER} beside it."
            )
        library = data_library("tokenizers")
        # The file may hold the padding and the limit of whoever last used it.
        stated: dict[str, Any] = {
            **document(folder / TOKENIZER),
            "padding": None,
            "truncation": None,
        }
        if steps.cuts and steps.max_tokens:
            stated["truncation"] = {
                "max_length": steps.max_tokens,
                "direction": "Left" if steps.cuts_left else "Right",
                "strategy": "LongestFirst",
                "stride": 0,
            }
        try:
            self._control = ControlTokens(stated, chat.own_text if chat else "")
            self._tokenizer = library.Tokenizer.from_str(json.dumps(stated))
        except Exception as error:  # It raises nothing more specific.
            raise ModelError(
                f"{folder / TOKENIZER} is not a tokenizer: {first_line(error)}. Download it again."
            ) from None
        self.special_ids = self._control.special_ids
        self.byte_ids = _byte_ids(stated["model"])
        named = self._control.named
        self._chat = chat and replace(chat, before=named(chat.before), after=named(chat.after))
        segments = self._tokenizer.encode("a").type_ids
        self._segment = next(iter(segments), 0)
        self.has_one_segment = len(set(segments)) <= 1
        """Whether all the tokens of a lone text are in the same. XLNet's last is not."""

    def encode(self, text: str) -> list[int]:
        """A text's token ids, with the special ones that the model expects around it."""
        if self._chat:
            return self._ids(self._chat.prompt(_usable(text)), add_special_tokens=False)
        return self.encode_with_segments(text)[0]

    def as_text(self, text: str) -> str:
        """What to give a chat template in place of a user's text, so that it stays text."""
        return self._control.marked(_usable(text))

    def encode_rendered(self, text: str) -> list[int]:
        """The ids of what a chat template wrote. It has its special tokens already."""
        return self._ids(self._control.named(text), add_special_tokens=False)

    def encode_raw(self, text: str) -> list[int]:
        """The ids of a text that is written out, in which the names of control tokens count.

        A token that the tokenizer puts at an end is not put there again if the text has it.
        """
        named = self._control.named(_usable(text))
        own, framed = (self._ids(named, add_special_tokens=each) for each in (False, True))
        start = next((n for n in range(len(framed)) if framed[n : n + len(own)] == own), None)
        if start is None or not own:
            return framed
        before, after = framed[:start], framed[start + len(own) :]
        has_start, has_end = own[: len(before)] == before, own[len(own) - len(after) :] == after
        return [*([] if has_start else before), *own, *([] if has_end else after)]

    def encode_with_segments(self, item: str | tuple[str, str]) -> tuple[list[int], list[int]]:
        """The token ids of a text or a pair, and the segment that each token is in."""
        (encoded,) = self.encode_all([item])
        return list(encoded.ids), list(encoded.type_ids)

    def encode_all(
        self, items: Sequence[Sequence[str]], prefix: str | None = None, *, offsets: bool = False
    ) -> list[Any]:
        """The library's `Encoding` of each text or pair. `prefix` replaces the model's own.

        Only with `offsets` does it tell each token's place in its text.
        """
        before = self._control.named(self._steps.prefix if prefix is None else prefix)
        case = str.lower if self._steps.lower_case else str
        texts = [
            case(before + _usable(item))
            if isinstance(item, str)
            else (case(before + _usable(item[0])), case(_usable(item[1])))
            for item in items
        ]
        encode = self._tokenizer.encode_batch if offsets else self._tokenizer.encode_batch_fast
        return list(encode(texts))

    def cut(self, ids: list[int], most: int) -> list[int]:
        """So many of a text's ids, among them all that the tokenizer or a template put around it.

        Where those leave no room for the text, it stays whole.
        """
        if len(ids) <= most:
            return ids
        around = self.encode("")
        before = _shared_start(ids, around)
        after = _shared_start(ids[::-1], around[before:][::-1])
        if before + after >= most:
            return ids
        kept = before if self._steps.cuts_left else most - after
        return ids[:kept] + ids[len(ids) - (most - kept) :]

    def decode(self, tokens: Sequence[int]) -> str:
        """The text of these tokens, without the special ones."""
        text = self._tokenizer.decode(list(tokens), skip_special_tokens=True)
        return self._control.as_written(str(text))

    def batch(
        self,
        rows: Sequence[Sequence[int]],
        inputs: Sequence[TensorSpec],
        least_length: int = 1,
        segments: Sequence[Sequence[int] | None] = (),
    ) -> Tensors:
        """The inputs for these rows of ids, padded to the longest. Pairs need `segments`."""
        tokens, lengths = self.packed(rows, inputs, segments)
        columns = np.arange(max(least_length, lengths.max()))
        is_real = (columns[::-1] if self._steps.pads_left else columns) < lengths[:, None]

        def padded(spec: TensorSpec) -> Array:
            if spec.name in MASKS:
                return is_real.astype(spec.dtype)
            array = np.full(is_real.shape, self._steps.pad_id * (spec.name == IDS), spec.dtype)
            array[is_real] = tokens[spec.name]
            return array

        return {spec.name: padded(spec) for spec in inputs}

    def packed(
        self,
        rows: Sequence[Sequence[int]],
        inputs: Sequence[TensorSpec],
        segments: Sequence[Sequence[int] | None] = (),
    ) -> tuple[Tensors, Array]:
        """The same with no padding and no mask, each row after the last, and the rows' lengths."""
        lengths = list(map(len, rows))
        count = sum(lengths)

        def flat(spec: TensorSpec) -> Array:
            if spec.name == IDS:
                return np.fromiter(chain(*rows), spec.dtype, count)
            if not any(segments):
                return np.full(count, self._segment, spec.dtype)
            pairs = zip(lengths, segments, strict=True)
            own = (each or [self._segment] * length for length, each in pairs)
            return np.fromiter(chain(*own), spec.dtype, count)

        return {s.name: flat(s) for s in inputs if s.name not in MASKS}, np.array(lengths)

    def _ids(self, text: str, *, add_special_tokens: bool) -> list[int]:
        return list(self._tokenizer.encode(text, add_special_tokens=add_special_tokens).ids)


def _shared_start(one: Sequence[int], other: Sequence[int]) -> int:
    return len(list(takewhile(bool, map(operator.eq, one, other))))


def _usable(text: str) -> str:
    try:
        text.encode()
    except UnicodeEncodeError as error:
        raise ModelError(
            f"A text holds half of a surrogate pair, {text[error.start]!a}, at character "
            f"{error.start}, and so is not Unicode. Decode its source as UTF-8."
        ) from None
    return text


def vocabulary_of(model: dict[str, Any]) -> dict[str, int]:
    """Each piece's id, from the `model` of a tokenizer.json. Unigram lists them, with scores."""
    vocabulary = model["vocab"]
    if isinstance(vocabulary, dict):
        return vocabulary
    return {piece: number for number, (piece, _) in enumerate(vocabulary)}


def _byte_ids(model: dict[str, Any]) -> frozenset[int]:
    """The tokens that SentencePiece falls back on, each of which is one byte."""
    vocabulary = vocabulary_of(model)
    names = (f"<0x{byte:02X}>" for byte in range(256))
    return frozenset(vocabulary[name] for name in names if name in vocabulary)


def text_inputs(inputs: Sequence[TensorSpec]) -> list[TensorSpec]:
    """Those of a model's inputs that a tokenizer fills, ids first. It must need no others."""
    filled = [spec for spec in inputs if spec.name in (IDS, *MASKS, *_SEGMENTS)]
    lacking = [spec for spec in inputs if spec not in filled and spec.default is None]
    is_rows_of_tokens = all(len(spec.dims or ()) == 2 for spec in filled)
    if lacking or not is_rows_of_tokens or IDS not in (spec.name for spec in filled):
        raise ModelError(
            f"A tokenizer gives {IDS}, {MASKS[0]} and {_SEGMENTS[0]}, a row for each text, but "
            f"the model takes {describe(inputs)}. Give its samples as .npz files."
        )
    return sorted(filled, key=lambda spec: spec.name != IDS)
