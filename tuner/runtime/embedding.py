"""Embeds texts with a bundle's engine, through the processor that the bundle carries."""

import re
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

import numpy as np

from routetune.evaluators.data.raw.processor import PROCESSOR, Processor
from routetune.evaluators.data.raw.tokenizing import IDS, Tokenizer, text_inputs
from routetune.evaluators.errors import ModelError
from routetune.evaluators.model.specs import ModelInfo, Profile, describe
from routetune.evaluators.model.tensors import Array, Tensors

# In the order in which the cosine score prefers them, so that what was scored is what is returned.
_OUTPUTS = (r"^sentence_embedding", r"(?<!token_)embed", r"last_hidden_state|token_embed")


class Embedder:
    """Tokenizes texts, and runs them in batches that lie in the engine's gated range."""

    def __init__(self, folder: Path, info: ModelInfo, run: Callable[[Tensors], Tensors]) -> None:
        steps = Processor.load(folder).text if (folder / PROCESSOR).is_file() else None
        if steps is None:
            raise ModelError(
                "This bundle has no tokenizer for embedding. Sweep with texts as --inputs, or "
                "call `run` with token ids."
            )
        self._steps = steps
        self._output = _embedding_output(info)
        self._inputs = text_inputs(info.inputs)
        self._profiles = info.profiles
        self._tokenizer = Tokenizer(folder, steps)
        self._run = run

    def embed(self, texts: str | Iterable[str]) -> Array:
        """A row for each text, or the one vector of a lone text."""
        if isinstance(texts, str):
            return np.asarray(self.embed([texts])[0])
        listed = list(texts) if isinstance(texts, Iterable) else [texts]
        for text in listed:
            if not isinstance(text, str):
                raise ModelError(f"embed takes texts, and was given a {type(text).__name__}.")
        if not listed:
            return self.embed(["a"])[:0]  # Only a call tells the width for certain.
        rows = [self._tokenizer.encode(text) for text in listed]
        size = max(profile.max[IDS][0] for profile in self._profiles)
        starts = range(0, len(rows), size)
        return np.concatenate([self._batch(rows[start : start + size]) for start in starts])

    def _batch(self, rows: Sequence[list[int]]) -> Array:
        """An engine that takes no batch so small or so short gets it filled and padded."""
        fewest, shortest = self._profile(rows).min[IDS]
        filled = [*rows, *[rows[0]] * (fewest - len(rows))]
        inputs = self._tokenizer.batch(filled, self._inputs, shortest)
        value = self._run(inputs)[self._output][: len(rows)]
        if value.ndim == 2:
            return value
        pads_left = self._steps.pads_left
        tokens = [
            each[-len(row) :] if pads_left else each[: len(row)]
            for each, row in zip(value, rows, strict=True)
        ]
        return np.stack([self._pooled(each) for each in tokens])

    def _profile(self, rows: Sequence[list[int]]) -> Profile:
        longest = max(map(len, rows))
        roomy = [each for each in self._profiles if each.max[IDS][0] >= len(rows)]
        fitting = [each for each in roomy if each.max[IDS][1] >= longest] or roomy
        return min(fitting, key=lambda each: int(np.prod(each.min[IDS])))

    def _pooled(self, tokens: Array) -> Array:
        pooling = self._steps.pooling
        if pooling not in ("mean", "cls"):
            raise ModelError(
                f"This model's tokens are pooled by '{pooling}', which its ONNX file leaves out. "
                "Sweep its checkpoint, or call `run` and pool them yourself."
            )
        return np.asarray(tokens.mean(axis=0) if pooling == "mean" else tokens[0])


def _embedding_output(info: ModelInfo) -> str:
    for pattern in _OUTPUTS:
        for spec in info.outputs:
            if re.search(pattern, spec.name):
                return spec.name
    raise ModelError(
        f"This model returns {describe(info.outputs)}, and none is named as an embedding. Call "
        "`run` instead."
    )
