"""Pools the tokens of each text into one vector."""

import re
from collections.abc import Sequence
from functools import cached_property
from types import MappingProxyType
from typing import TYPE_CHECKING, Any

import numpy as np

from routetune.evaluators.backends.program import Program
from routetune.evaluators.data.raw.processor import Processor, TextSteps
from routetune.evaluators.data.raw.tokenizing import IDS, MASKS, Tokenizer
from routetune.evaluators.errors import ModelError, some
from routetune.evaluators.model.specs import ModelInfo, TensorSpec
from routetune.evaluators.model.tensors import Array, Tensors
from routetune.evaluators.tasks.embed.pooling import OUTPUTS, image_output, pooled, through
from routetune.evaluators.tasks.itemwise.base import Itemwise, queued
from routetune.evaluators.tasks.itemwise.request import Request, Row

if TYPE_CHECKING:
    from routetune.evaluators.data.samples.draft import Draft


class Embed(Itemwise):
    """A model that takes texts or images, and has an output that is named as an embedding."""

    calls = ("embed",)
    needs = "an output that is named as an embedding, and a sweep with texts or images as --inputs"
    scores = ("cosine", "recall")
    default_score = "cosine"
    companion_scores = MappingProxyType({"cosine": "recall@10"})

    @classmethod
    def recognises(cls, info: ModelInfo, processor: Processor) -> bool:
        if processor.image:
            classifies = any(spec.name == "logits" for spec in info.outputs)
            return bool(processor.head) and not classifies and cls.takes(info, processor)
        return processor.text is not None and _embedding_output(info, OUTPUTS) is not None

    @classmethod
    def takes(cls, info: ModelInfo, processor: Processor) -> bool:
        if processor.image:
            return image_output(info, processor) is not None
        return cls.recognises(info, processor)

    @classmethod
    def for_model(cls, info: ModelInfo) -> type["Embed"]:
        from routetune.evaluators.tasks.embed.images import EmbedImages

        return Embed if any(spec.name == IDS for spec in info.inputs) else EmbedImages

    @classmethod
    def collect(cls, draft: "Draft") -> None:
        _ = cls(Program(), draft.info, draft.workload.folder)._output  # It may refuse the model.
        super().collect(draft)

    @queued
    def embed(
        self, texts: Any, *, truncate: bool | None = None, prompt_name: str | None = None
    ) -> Request[Array]:
        """Return an array with a row for each text or image. A lone one gives its one vector.

        A text is cut where the model's own library cuts it. One that is still too long for the
        engine is refused, or cut with `truncate=True`. With `truncate=False`, none is ever cut.
        `prompt_name` puts one of the model's own prompts before each text.
        """
        prefix = None if prompt_name is None else self._prompt(prompt_name)
        return self.request(texts, _vector, self._stacked, truncate=truncate, prefix=prefix)

    def batch_outputs(self, inputs: Tensors, outputs: Tensors, rows: Sequence[Row]) -> Tensors:
        """The vectors under each prompt that the batch has, by its `repr`."""
        found = {}
        for prefix in {row.request.options["prefix"] for row in rows}:
            key = repr(prefix)
            if prefix is None:
                (found[key],) = self.postprocess(inputs, outputs).values()
            else:
                found[key] = self._pooled(inputs, outputs, prefix)
        return found

    def postprocess(self, inputs: Tensors, outputs: Tensors) -> Tensors:
        return {self._output: self._pooled(inputs, outputs, self._steps.prefix)}

    def _pooled(self, inputs: Tensors, outputs: Tensors, prefix: str) -> Array:
        steps, skipped = self._steps, self._skipped(prefix)
        vectors = outputs[self._output_without(skipped) if skipped else self._output]
        if vectors.ndim == 3:
            mask = next((inputs[each] for each in MASKS if each in inputs), None)
            is_real = inputs[IDS] != steps.pad_id if mask is None else mask != 0
            vectors = through(steps.layers, pooled(vectors, is_real, steps.pooling, skipped))
        return vectors[..., : steps.dimensions]

    def _prompt(self, name: str) -> str:
        prompts = self.processor.text.prompts if self.processor.text else {}
        if not isinstance(name, str) or name not in prompts:
            fix = f"Choose from {some(list(prompts))}" if prompts else "Leave prompt_name out"
            raise ModelError(f"This model has no prompt named {name!r:.60}. {fix}.")
        return prompts[name]

    @cached_property
    def _output(self) -> str:
        return self._output_without(self._skipped(self._steps.prefix))

    def _output_without(self, skipped: int) -> str:
        """Raises ModelError if the model's own embedding cannot be made of any output."""
        steps = self._steps
        spec = _embedding_output(self.info, OUTPUTS[-1:] if skipped else OUTPUTS)
        if spec is None or (steps.unknown_modules and len(spec.dims or ()) != 2):
            unmet = some(steps.unknown_modules) if spec else "include_prompt"
            raise ModelError(
                f"The model's modules.json asks for {unmet}, which its ONNX file leaves out and "
                "which cannot be applied to its outputs. Sweep its checkpoint."
            )
        return spec.name

    def _skipped(self, prefix: str) -> int:
        """How many of each text's first tokens are a prompt that the pooling leaves out."""
        if self._steps.pools_prefix or not prefix:
            return 0
        (encoded,) = self._tokenizer.encode_all([""], prefix)
        return len(encoded.ids) - (encoded.ids[-1] in self._tokenizer.special_ids)

    def _stacked(self, vectors: list[Array]) -> Array:
        # Only a call tells the width for certain.
        return np.array(vectors) if vectors else self.embed([self._any_item()])[:0]

    def _any_item(self) -> Any:
        return "a"

    @property
    def _steps(self) -> TextSteps:
        assert self.processor.text is not None
        return self.processor.text

    @cached_property
    def _tokenizer(self) -> Tokenizer:
        return Tokenizer(self.folder, self._steps)


def _vector(row: Row, vectors: Tensors) -> Array:
    """A lone one is copied, since a view would hold the other requests' vectors too."""
    vector = vectors[repr(row.request.options["prefix"])]
    return vector.copy() if row.request.count == 1 else vector


def _embedding_output(info: ModelInfo, patterns: Sequence[str]) -> TensorSpec | None:
    specs = (spec for pattern in patterns for spec in info.outputs if re.search(pattern, spec.name))
    return next(specs, None)


TASK = Embed
