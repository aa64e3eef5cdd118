"""Ranks the classes of each item, with the scores that Transformers' pipelines give."""

import re
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from numbers import Integral
from typing import Any

import numpy as np

from routetune.evaluators.data.raw.processor import Processor
from routetune.evaluators.errors import ModelError
from routetune.evaluators.model.specs import ModelInfo
from routetune.evaluators.model.tensors import Array, Tensors
from routetune.evaluators.tasks.base import Question
from routetune.evaluators.tasks.classify import library
from routetune.evaluators.tasks.classify.logits import Logits, sigmoid, softmax, unchanged
from routetune.evaluators.tasks.itemwise.base import Itemwise, queued
from routetune.evaluators.tasks.itemwise.request import Request, Row

_ACTIVATED = r"prob|softmax|sigmoid"


class Classify(Itemwise):
    """A model of texts or images that returns a row of class scores for each."""

    calls = ("classify",)
    needs = "a row of logits for each text or image, and a sweep with those as --inputs"
    scores = ("agreement", "accuracy", "recall")
    default_score = "agreement"

    @classmethod
    def recognises(cls, info: ModelInfo, processor: Processor) -> bool:
        logits = Logits.of(info, processor, 2)
        return cls.takes(info, processor) and logits is not None and logits.is_certain

    @classmethod
    def takes(cls, info: ModelInfo, processor: Processor) -> bool:
        return bool((processor.text or processor.image) and Logits.of(info, processor, 2))

    @queued
    def classify(
        self,
        items: Any,
        *,
        top_k: int | None = 1,
        truncate: bool | None = None,
        raw_scores: bool = False,
    ) -> Request[Any]:
        """Return each item's best classes as `{"label", "score"}`, or all of them for `None`.

        An item is a text, a pair of texts or an image. A lone one gets its list alone, and a tuple
        of two texts is a lone pair. A text that is too long is refused, or cut with
        `truncate=True`. With `raw_scores`, the scores are the logits.
        """
        is_count = isinstance(top_k, Integral) and not isinstance(top_k, bool) and top_k > 0
        if not (is_count or top_k is None):
            raise ModelError(
                f"top_k cannot be {top_k!r:.40}. Give a number from 1, or None for all."
            )
        name, labels = self._logits.name, self.labels

        def answer(row: Row, outputs: Tensors) -> list[dict[str, Any]]:
            logits = unchanged(outputs[name])
            scores = logits if raw_scores else self._activation(logits)
            best = np.argsort(-logits, kind="stable")[:top_k]
            return [{"label": labels[each], "score": float(scores[each])} for each in best]

        if self.processor.text and isinstance(items, tuple) and _is_pair(items):
            return self.request([items], answer, lambda one: one[0], truncate=truncate, pairs=True)
        return self.request(items, answer, truncate=truncate, pairs=True)

    @cached_property
    def labels(self) -> tuple[str, ...]:
        return self.processor.labels(self._logits.classes)

    def postprocess(self, inputs: Tensors, outputs: Tensors) -> Tensors:
        name = self._logits.name
        return {**outputs, name: self._activation(outputs[name])}

    def questions(self, model: Any, preprocessor: Any, items: Sequence[Any]) -> Iterator[Question]:
        ask = library.of_texts if self.processor.text else library.of_images
        return ask(self, model, preprocessor, items)

    @cached_property
    def _logits(self) -> Logits:
        logits = Logits.of(self.info, self.processor, 2)
        assert logits is not None
        return logits

    @cached_property
    def _activation(self) -> Callable[[Array], Array]:
        assert self.processor.head is not None
        problem = self.processor.head.problem_type
        if problem == "regression" or re.search(_ACTIVATED, self._logits.name.lower()):
            return unchanged
        if problem == "multi_label_classification" or self._logits.classes == 1:
            return sigmoid
        return softmax


def _is_pair(items: tuple[Any, ...]) -> bool:
    return len(items) == 2 and all(isinstance(each, str) for each in items)


TASK = Classify
