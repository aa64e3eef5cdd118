"""Tokenizes texts, runs them in batches that lie in the gated range, and pools the tokens."""

import re
from collections.abc import Iterable, Sequence
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from routetune.evaluators.backends.program import Program
from routetune.evaluators.data.raw.processor import Processor, TextSteps
from routetune.evaluators.data.raw.tokenizing import IDS, MASKS, Tokenizer, text_inputs
from routetune.evaluators.errors import ModelError, some
from routetune.evaluators.model.specs import ModelInfo, Profile, TensorSpec
from routetune.evaluators.model.tensors import Array, Tensors
from routetune.evaluators.tasks.base import Task
from routetune.evaluators.tasks.embed.pooling import OUTPUTS, pooled, through

if TYPE_CHECKING:
    from routetune.evaluators.data.samples.draft import Draft


class Embed(Task):
    """A model with a tokenizer, and an output that is named as an embedding."""

    calls = ("embed",)
    needs = "an output that is named as an embedding, and a sweep with texts as --inputs"
    scores = ("cosine", "recall")

    @classmethod
    def recognises(cls, info: ModelInfo, processor: Processor) -> bool:
        return processor.text is not None and _embedding_output(info, OUTPUTS) is not None

    @classmethod
    def collect(cls, draft: "Draft") -> None:
        _ = cls(Program(), draft.info, draft.workload.folder)._output  # It may refuse the model.
        super().collect(draft)

    def embed(self, texts: str | Iterable[str], *, truncate: bool = False) -> Array:
        """Return an array with a row for each text. A lone text gives its one vector.

        A text is cut where the model's own library cuts it. One that is still too long for the
        engine is refused, or cut with `truncate=True`.
        """
        if isinstance(texts, str):
            return np.asarray(self.embed([texts], truncate=truncate)[0])
        listed = list(texts) if isinstance(texts, Iterable) else [texts]
        for text in listed:
            if not isinstance(text, str):
                raise ModelError(f"embed takes texts, and was given a {type(text).__name__}.")
        if not listed:
            return self.embed(["a"])[:0]  # Only a call tells the width for certain.
        rows = [self._ids(place, text, truncate) for place, text in enumerate(listed)]
        longest = max(map(len, rows))
        fitting = [each for each in self.info.profiles if each.max[IDS][1] >= longest]
        size = max(profile.max[IDS][0] for profile in fitting or self.info.profiles)
        starts = range(0, len(rows), size)
        return np.concatenate([self._batch(rows[start : start + size]) for start in starts])

    def postprocess(self, inputs: Tensors, outputs: Tensors) -> Tensors:
        steps, vectors = self._steps, outputs[self._output]
        if vectors.ndim == 3:
            mask = next((inputs[each] for each in MASKS if each in inputs), None)
            is_real = inputs[IDS] != steps.pad_id if mask is None else mask != 0
            vectors = through(steps.layers, pooled(vectors, is_real, steps.pooling, self._skipped))
        return {self._output: vectors[..., : steps.dimensions]}

    @cached_property
    def _output(self) -> str:
        """Raises ModelError if the model's own embedding cannot be made of any output."""
        steps = self._steps
        spec = _embedding_output(self.info, OUTPUTS[-1:] if self._skipped else OUTPUTS)
        if spec is None or (steps.unknown_modules and len(spec.dims or ()) != 2):
            unmet = some(steps.unknown_modules) if spec else "include_prompt"
            raise ModelError(
                f"The model's modules.json asks for {unmet}, which its ONNX file leaves out and "
                "which cannot be applied to its outputs. Sweep its checkpoint."
            )
        return spec.name

    @cached_property
    def _skipped(self) -> int:
        """How many of each text's first tokens are a prompt that the pooling leaves out."""
        if self._steps.pools_prefix or not self._steps.prefix:
            return 0
        ids = self._tokenizer.encode("")
        return len(ids) - (ids[-1] in self._tokenizer.special_ids)

    def _ids(self, place: int, text: str, truncate: bool) -> list[int]:
        ids = self._tokenizer.encode(text)
        gated = max(profile.max[IDS][1] for profile in self.info.profiles)
        most = min(len(ids) if self.allows_any_shape else gated, self._steps.max_tokens or len(ids))
        ids = self._tokenizer.cut(ids, most) if truncate else ids
        if len(ids) > most:
            wider = ", or sweep again with a wider --dim" * (most != self._steps.max_tokens)
            raise ModelError(
                f"The text at index {place} has {len(ids):,} tokens, and this bundle takes "
                f"{most:,}. Give truncate=True to cut it{wider}."
            )
        return ids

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


def _embedding_output(info: ModelInfo, patterns: Sequence[str]) -> TensorSpec | None:
    specs = (spec for pattern in patterns for spec in info.outputs if re.search(pattern, spec.name))
    return next(specs, None)


TASK = Embed
