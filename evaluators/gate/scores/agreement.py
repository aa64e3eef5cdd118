"""Agreement: whether a classifier gives the reference's classes, with close probabilities."""

from typing import Self

import numpy as np

from routetune.evaluators.errors import ModelError
from routetune.evaluators.gate.scores.base import Batch, Evidence, MeanScore, cost_record
from routetune.evaluators.gate.scores.classes import CLASS_OUTPUT
from routetune.evaluators.model.tensors import Array

# The reference hardly prefers its class to one that it gives this share of the probability.
_CLOSE_CALL = 0.95


class Agreement(MeanScore, frozen=True):
    """A row whose class changes counts 0. Any other counts 1, less its largest change of a score.

    Any rounding can turn a close call, so that is no change of class.
    """

    output: str
    is_exclusive: bool
    """Whether a row has one class. If not, each of its scores is a yes or a no."""

    @classmethod
    def fit(cls, evidence: Evidence) -> Self:
        """Find the probabilities."""
        if evidence.labels is not None:
            raise ModelError("agreement takes no labels. Leave them out, or use --score accuracy.")
        name = evidence.output(_are_probabilities, "probabilities", CLASS_OUTPUT)
        values = np.concatenate(evidence.values(name))
        if not _are_probabilities(values):
            raise ModelError(f"The values of '{name}' are no probabilities. Leave --score out.")
        return cls(name, values.shape[1] > 1 and np.allclose(values.sum(axis=1), 1, atol=1e-3))

    def truth(self, reference: Batch, labels: Array | None) -> Array:
        """The reference's probabilities."""
        return reference.output(self.output)

    def record(self, batch: Batch, truth: Array) -> list[Array]:
        found, expected = self._choices(batch.output(self.output)), self._choices(truth)
        chosen = np.take_along_axis(expected, found.argmax(-1)[..., None], -1)[..., 0]
        is_changed = (chosen < _CLOSE_CALL * expected.max(-1)).any(axis=1)
        costs = np.where(is_changed, 1, np.abs(found - expected).max(axis=(1, 2)))
        return cost_record(costs, np.ones(batch.rows, bool))

    def _choices(self, scores: Array) -> Array:
        """By row, decision and class."""
        return scores[:, None] if self.is_exclusive else np.stack([1 - scores, scores], axis=-1)


def _are_probabilities(value: Array) -> bool:
    return value.dtype.kind == "f" and value.ndim == 2 and value.min() >= 0 and value.max() <= 1
