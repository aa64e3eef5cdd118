"""Tokenizes texts, runs them in batches that lie in the gated range, and pools the tokens."""

import re
from collections.abc import Iterable, Sequence
from functools import cached_property

import numpy as np

from routetune.evaluators.data.raw.processor import Processor, TextSteps
from routetune.evaluators.data.raw.tokenizing import IDS, MASKS, Tokenizer, text_inputs
from routetune.evaluators.errors import ModelError
from routetune.evaluators.model.specs import ModelInfo, Profile
from routetune.evaluators.model.tensors import Array, Tensors
from routetune.evaluators.tasks.base import Task
from routetune.evaluators.tasks.embed.pooling import OUTPUTS, pooled


class Embed(Task):
    """A model with a tokenizer, and an output that is named as an embedding."""

    calls = ("embed",)
    needs = "an output that is named as an embedding, and a sweep with texts as --inputs"
    scores = ("cosine", "recall")

    @classmethod
    def recognises(cls, info: ModelInfo, processor: Processor) -> bool:
        return processor.text is not None and _embedding_output(info) is not None

    def embed(self, texts: str | Iterable[str]) -> Array:
        """Return an array with a row for each text. A lone text gives its one vector."""
        if isinstance(texts, str):
            return np.asarray(self.embed([texts])[0])
        listed = list(texts) if isinstance(texts, Iterable) else [texts]
        for text in listed:
            if not isinstance(text, str):
                raise ModelError(f"embed takes texts, and was given a {type(text).__name__}.")
        if not listed:
            return self.embed(["a"])[:0]  # Only a call tells the width for certain.
        rows = [self._tokenizer.encode(text) for text in listed]
        size = max(profile.max[IDS][0] for profile in self.info.profiles)
        starts = range(0, len(rows), size)
        return np.concatenate([self._batch(rows[start : start + size]) for start in starts])

    def postprocess(self, inputs: Tensors, outputs: Tensors) -> Tensors:
        name = str(_embedding_output(self.info))
        if outputs[name].ndim != 3:
            return {name: outputs[name]}
        mask = next((inputs[each] for each in MASKS if each in inputs), None)
        is_real = inputs[IDS] != self._steps.pad_id if mask is None else mask != 0
        return {name: pooled(outputs[name], is_real, self._steps.pooling)}

    @property
    def _steps(self) -> TextSteps:
        assert self.processor.text is not None
        return self.processor.text

    @cached_property
    def _tokenizer(self) -> Tokenizer:
        return Tokenizer(self.folder, self._steps)

    def _batch(self, rows: Sequence[list[int]]) -> Array:
        """An engine that takes no batch so small or so short gets it filled and padded."""
        fewest, shortest = self._profile(rows).min[IDS]
        filled = [*rows, *[rows[0]] * (fewest - len(rows))]
        inputs = self._tokenizer.batch(filled, text_inputs(self.info.inputs), shortest)
        (vectors,) = self.postprocess(inputs, self.run(inputs)).values()
        return vectors[: len(rows)]

    def _profile(self, rows: Sequence[list[int]]) -> Profile:
        longest = max(map(len, rows))
        roomy = [each for each in self.info.profiles if each.max[IDS][0] >= len(rows)]
        fitting = [each for each in roomy if each.max[IDS][1] >= longest] or roomy
        return min(fitting, key=lambda each: int(np.prod(each.min[IDS])))


def _embedding_output(info: ModelInfo) -> str | None:
    names = (s.name for pattern in OUTPUTS for s in info.outputs if re.search(pattern, s.name))
    return next(names, None)


TASK = Embed
