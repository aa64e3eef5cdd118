"""Gives each word its first token's label, and joins the words into entities."""

from collections.abc import Iterator, Sequence
from functools import cached_property, partial
from statistics import fmean
from typing import Any

import numpy as np

from routetune.evaluators.data.raw.processor import Processor
from routetune.evaluators.data.raw.tokenizing import IDS, MASKS
from routetune.evaluators.model.specs import ModelInfo
from routetune.evaluators.model.tensors import Tensors
from routetune.evaluators.tasks.base import Question
from routetune.evaluators.tasks.classify.logits import Logits, softmax
from routetune.evaluators.tasks.itemwise.base import Itemwise, queued
from routetune.evaluators.tasks.itemwise.request import Request, Row
from routetune.evaluators.tasks.tag import entities
from routetune.evaluators.tasks.tag.words import Words

NO_WORD = -100
"""What `postprocess` gives a token that begins no word, as PyTorch's labels have it."""
# Two fp32 runtimes may each choose another of two logits that are closer than this.
_TIE = 1e-3


class Tag(Itemwise):
    """A model that returns a row of class scores for each token."""

    calls = ("tag",)
    needs = "a row of logits for each token, and a sweep with texts as --inputs"
    scores = ("f1",)
    default_score = "f1"

    @classmethod
    def recognises(cls, info: ModelInfo, processor: Processor) -> bool:
        """A language model has logits for each token too, but no labels for them."""
        logits = Logits.of(info, processor, 3)
        if not (processor.text and processor.head and logits and logits.is_certain):
            return False
        is_named = processor.head.architecture.endswith("ForTokenClassification")
        return is_named or logits.classes == len(processor.classes)

    @classmethod
    def takes(cls, info: ModelInfo, processor: Processor) -> bool:
        is_of_words = processor.head and processor.head.architecture.endswith("LM")
        return bool(processor.text and Logits.of(info, processor, 3) and not is_of_words)

    @queued
    def tag(self, texts: Any, *, truncate: bool | None = None) -> Request[Any]:
        """Return each text's entities as `{"label", "score", "start", "end"}`, in order.

        A lone text gets its list alone. `text[start:end]` is the entity. A text that is too long is
        refused, since the entities in its rest would be missed, or cut with `truncate=True`.
        """
        return self.request(texts, self._entities, truncate=bool(truncate), offsets=True)

    @cached_property
    def labels(self) -> tuple[str, ...]:
        return self.processor.labels(self._logits.classes)

    def postprocess(self, inputs: Tensors, outputs: Tensors) -> Tensors:
        ids, name = inputs[IDS], self._logits.name
        mask = next((inputs[each] for each in MASKS if each in inputs), np.ones_like(ids))
        firsts = self._words.first_tokens(ids, mask != 0)
        return {name: np.where(firsts, outputs[name].argmax(axis=-1), NO_WORD)}

    def questions(self, model: Any, preprocessor: Any, items: Sequence[Any]) -> Iterator[Question]:
        if not type(model).__name__.endswith("ForTokenClassification"):
            return
        import transformers

        reader = transformers.TokenClassificationPipeline(
            model=model, tokenizer=preprocessor, aggregation_strategy="first", device="cpu"
        )

        def theirs(text: str) -> list[dict[str, Any]] | None:
            logits = model(**preprocessor(text, truncation=True, return_tensors="pt")).logits
            if (np.diff(np.sort(logits.numpy())[..., -2:]) < _TIE).any():
                return None
            return [{**each, "label": each["entity_group"]} for each in reader(text)]

        for text in filter(None, items):
            yield text, partial(self.tag, text, truncate=True), partial(theirs, text)

    def warm_up(self) -> None:
        super().warm_up()
        _ = self._words

    def _entities(self, row: Row, outputs: Tensors) -> list[dict[str, Any]]:
        words = self._words.of_text(*row.context)
        logits = outputs[self._logits.name][row.span][[word.token for word in words]]
        scores = softmax(logits).max(axis=-1).tolist()
        return [
            {
                "label": label,
                "score": fmean(scores[first : last + 1]),
                "start": words[first].start,
                "end": words[last].end,
            }
            for label, first, last in entities.among([self.labels[n] for n in logits.argmax(-1)])
        ]

    @cached_property
    def _words(self) -> Words:
        return Words(self.folder)

    @cached_property
    def _logits(self) -> Logits:
        logits = Logits.of(self.info, self.processor, 3)
        assert logits is not None
        return logits


TASK = Tag
