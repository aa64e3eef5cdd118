"""Scores each passage together with the query, as `CrossEncoder.predict` does."""

import hashlib
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from routetune.evaluators.data.raw.processor import Processor
from routetune.evaluators.data.raw.tokenizing import IDS, MASKS
from routetune.evaluators.errors import ModelError
from routetune.evaluators.model.specs import ModelInfo
from routetune.evaluators.model.tensors import Array, Tensors
from routetune.evaluators.tasks.base import Question
from routetune.evaluators.tasks.classify.logits import Logits, sigmoid, unchanged
from routetune.evaluators.tasks.itemwise.base import Itemwise, queued
from routetune.evaluators.tasks.itemwise.request import Request, Row
from routetune.evaluators.tasks.itemwise.texts import TextFeed

if TYPE_CHECKING:
    from routetune.evaluators.data.samples.draft import Draft

QUERY = "the row's query"
"""Under this name, `postprocess` gives a number that rows share if they have the same query."""
_ACTIVATIONS: dict[str, Callable[[Array], Array]] = {
    "Identity": unchanged,
    "Sigmoid": sigmoid,
    "Tanh": lambda logits: np.tanh(unchanged(logits)),
}


class Rerank(Itemwise):
    """A cross-encoder: it reads two texts at once, and returns one logit."""

    calls = ("rerank",)
    needs = "one logit for each pair of texts, and a sweep with queries and passages as --inputs"
    scores = ("ndcg",)
    default_score = "ndcg@10"

    @classmethod
    def recognises(cls, info: ModelInfo, processor: Processor) -> bool:
        """One logit may also be a yes or a no. Then it has a name, or its samples are no pairs."""
        logits = Logits.of(info, processor, 2)
        if not (cls.takes(info, processor) and logits and logits.is_certain and processor.head):
            return False
        is_unnamed = processor.labels(1) == ("LABEL_0",)
        return is_unnamed if processor.head.reads_pairs is None else processor.head.reads_pairs

    @classmethod
    def takes(cls, info: ModelInfo, processor: Processor) -> bool:
        logits = Logits.of(info, processor, 2)
        return bool(processor.text and logits and logits.classes == 1)

    @classmethod
    def collect(cls, draft: "Draft") -> None:
        activation_of(Processor.load(draft.workload.folder))  # It may refuse the model.
        super().collect(draft)

    @queued
    def rerank(
        self, query: str, passages: Any, *, truncate: bool | None = None, raw_scores: bool = False
    ) -> Request[Any]:
        """Return an array of scores in the passages' order. A lone passage gives its one score.

        A pair is cut at the model's own limit, the longer text first. One that is still too long
        for the engine is refused, or cut with `truncate=True`. `raw_scores` gives the logits.
        """
        if not isinstance(query, str):
            raise ModelError(f"rerank takes one text as its query, not a {type(query).__name__}.")
        is_lone = isinstance(passages, str | bytes | Mapping) or not isinstance(passages, Iterable)
        listed = [passages] if is_lone else list(passages)
        for place, passage in enumerate(listed):
            if not isinstance(passage, str):
                kind = type(passage).__name__
                raise ModelError(f"rerank takes texts, and was given a {kind} at index {place}.")
        activation = unchanged if raw_scores else self._activation

        def gather(logits: list[Array]) -> Any:
            scores = activation(np.array(logits, np.float32))
            return scores[0] if is_lone else scores

        pairs = [(query, passage) for passage in listed]
        return self.request(pairs, self._logit, gather, truncate=truncate, pairs=True)

    def ask(self, items: list[Any]) -> object:
        """The samples may have several queries."""
        return self.queue.answer(self.request(items, self._logit, truncate=True, pairs=True))

    @cached_property
    def feed(self) -> TextFeed:
        assert self.processor.text is not None
        steps = replace(self.processor.text, cuts=True)
        return TextFeed(self.info, steps, self.folder, any_length=self.takes_any_shape)

    def postprocess(self, inputs: Tensors, outputs: Tensors) -> Tensors:
        mask = next((inputs[each] != 0 for each in MASKS if each in inputs), None)
        rows = inputs[IDS] if mask is None else map(np.compress, mask, inputs[IDS])
        queries = np.array([self._query_key(ids.tolist()) for ids in rows])
        return {self._output: self._activation(outputs[self._output][:, 0]), QUERY: queries}

    def questions(self, model: Any, preprocessor: Any, items: Sequence[Any]) -> Iterator[Question]:
        if preprocessor.pad_token is None or not Path(model.name_or_path).is_dir():
            return  # The library could not pad, or would not find the merged adapter.
        from sentence_transformers import CrossEncoder

        weights = {"dtype": "float32", "use_safetensors": True}
        own = CrossEncoder(
            model.name_or_path, device="cpu", local_files_only=True, model_kwargs=weights
        )
        for query in (items[0], items[-1]):
            ours = partial(self.rerank, query, items, truncate=True)
            yield query, ours, partial(own.predict, [(query, passage) for passage in items])

    def _logit(self, row: Row, outputs: Tensors) -> Array:
        return np.asarray(outputs[self._output][0])

    def _query_key(self, ids: list[int]) -> int:
        """A hash of the tokens before the separator, in few enough bits for a float to hold it."""
        start, separator = self._frame
        end = ids.index(separator, start) if separator in ids[start:] else None
        return int.from_bytes(hashlib.sha256(repr(ids[:end]).encode()).digest()[:6], "big")

    @cached_property
    def _frame(self) -> tuple[int, int]:
        """Where a pair's first text begins, and the token that follows it, or -1."""
        (pair,) = self.feed.tokenizer.encode_all([("a", "a")], prefix="")
        is_added = list(pair.special_tokens_mask)
        start = is_added.index(0)
        return start, pair.ids[is_added.index(1, start)] if 1 in is_added[start:] else -1

    @cached_property
    def _output(self) -> str:
        logits = Logits.of(self.info, self.processor, 2)
        assert logits is not None
        return logits.name

    @cached_property
    def _activation(self) -> Callable[[Array], Array]:
        return activation_of(self.processor)


def activation_of(processor: Processor) -> Callable[[Array], Array]:
    """The one that the model's files name. Its library passes over any that is not PyTorch's."""
    named = processor.head.pair_activation if processor.head else ""
    name = named.rpartition(".")[2] if named.startswith("torch.") else "Sigmoid"
    if name not in _ACTIVATIONS:
        raise ModelError(
            f"The model's activation_fn is {named}, which cannot be applied. Change it to one of "
            f"{', '.join(_ACTIVATIONS)} in a copy of its folder, and sweep the copy."
        )
    return _ACTIVATIONS[name]


TASK = Rerank
