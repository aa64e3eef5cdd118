"""F1 over entities. One is found only if its kind and both its ends are right."""

from typing import ClassVar, Self

import numpy as np

from routetune.evaluators.errors import ModelError
from routetune.evaluators.gate.scores.base import Batch, Evidence, MeanScore
from routetune.evaluators.gate.scores.classes import class_labels
from routetune.evaluators.model.tensors import Array
from routetune.evaluators.tasks.tag import entities
from routetune.evaluators.tasks.tag.task import NO_WORD


class EntityF1(MeanScore, frozen=True):
    """A row's cost is its missed and its false entities, and its weight those of both sides."""

    step: ClassVar[float] = 2.0
    if_empty: ClassVar[str] = "the samples hold no entity"
    output: str
    tags: tuple[str, ...]

    @classmethod
    def fit(cls, evidence: Evidence) -> Self:
        """Find the words' classes, which only a tagger's task gives."""
        name, value = next(iter(evidence.examples[0].outputs.items()))
        if not evidence.classes or value.dtype.kind != "i" or value.ndim != 2:
            raise ModelError(
                "f1 is of entities, so it needs a tagger with its tokenizer, and takes no output's "
                "name. Give texts as --inputs, or choose another score."
            )
        return cls(name, tuple(evidence.classes))

    def truth(self, reference: Batch, labels: Array | None) -> Array:
        """The class of each word, at its first token."""
        own = reference.output(self.output)
        if labels is None:
            return own
        given = class_labels(labels, own.shape, len(self.tags), self.output)
        return np.where(own == NO_WORD, NO_WORD, given)

    def record(self, batch: Batch, truth: Array) -> list[Array]:
        costs = np.zeros((batch.rows, 2))
        for row, (own, right) in enumerate(zip(batch.output(self.output), truth, strict=True)):
            found, expected = (self._entities(each[right != NO_WORD]) for each in (own, right))
            costs[row] = len(found ^ expected), len(found) + len(expected)
        return [costs]

    def _entities(self, classes: Array) -> set[entities.Entity]:
        tags = [entities.OUTSIDE if each == NO_WORD else self.tags[each] for each in classes]
        return set(entities.among(tags))
