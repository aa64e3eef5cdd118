"""Perplexity: the exponential of the mean negative log-likelihood of the right tokens."""

import math
import re
from typing import ClassVar, Self

import numpy as np

from routetune.evaluators.gate import rankings
from routetune.evaluators.gate.scores.base import Batch, Evidence, MeanScore, cost_record
from routetune.evaluators.gate.scores.classes import IGNORED, class_labels
from routetune.evaluators.model.steps import IDS
from routetune.evaluators.model.tensors import Array

_PIECE = 1 << 20
# A token that is given no chance at all costs this much, which keeps the score finite.
_LARGEST_COST = 100.0


class Perplexity(MeanScore, frozen=True):
    """Of each text's own next tokens; or of the labels; or else of the reference's best tokens."""

    step: ClassVar[float] = 0.0
    is_error: ClassVar[bool] = True
    output: str
    tokens: str | None
    """The input that holds the text, if there is one."""
    are_probabilities: bool

    @classmethod
    def fit(cls, evidence: Evidence) -> Self:
        """Find the logits, and the text that they continue."""
        name = evidence.output(
            lambda value: value.dtype.kind == "f" and value.ndim > 1 and value.shape[-1] > 1,
            "logits",
            "logit",
        )
        values = evidence.values(name)
        inputs, shape = evidence.examples[0].inputs.items(), values[0].shape[:-1]
        texts = [k for k, v in inputs if v.dtype.kind in "iu" and v.shape == shape and v.ndim == 2]
        texts = [key for key in texts if not re.search("mask|position|type", key.lower())]
        tokens = next((key for key in (f"decoder_{IDS}", IDS, *texts) if key in texts), None)
        if evidence.labels is None:
            right = f"the next tokens of '{tokens}'" if tokens else "the reference's best tokens"
            evidence.notes.append(f"The perplexity is that of {right} under '{name}'.")
        return cls(name, tokens, all(map(rankings.are_probabilities, values)))

    def of_cost(self, cost: float) -> float:
        return math.exp(min(cost, _LARGEST_COST))

    def cost_of(self, value: float) -> float:
        return math.log(value)

    def truth(self, reference: Batch, labels: Array | None) -> Array:
        """The token that each position should predict, or IGNORED."""
        logits = reference.output(self.output)
        shape = logits.shape[:-1]
        text = reference.inputs[self.tokens] if self.tokens else None
        counted = reference.unpadded(shape) if len(shape) > 1 else np.ones(shape, bool)
        if labels is None:
            labels = logits.argmax(-1) if text is None else text
            labels = np.where(counted, labels.astype(np.int64), IGNORED)
        targets = class_labels(labels, shape, logits.shape[-1], self.output)
        if text is None or not ((targets == text) | (targets == IGNORED)).all():
            return targets
        # Labels that repeat the text, as Transformers takes them, are each one position ahead.
        shifted = np.full(shape, IGNORED)
        shifted[:, :-1] = np.where(counted[:, :-1] & counted[:, 1:], targets[:, 1:], IGNORED)
        return shifted

    def record(self, batch: Batch, truth: Array) -> list[Array]:
        """Each row's negative log-likelihood."""
        logits = batch.output(self.output).reshape(truth.size, -1)
        targets = np.maximum(truth, 0).reshape(-1, 1)
        costs = np.empty(truth.size)
        step = max(1, _PIECE // logits.shape[1])
        with np.errstate(all="ignore"):
            for start in range(0, truth.size, step):
                place = slice(start, start + step)
                piece = logits[place].astype(np.float64)
                if self.are_probabilities:
                    piece = np.log(np.maximum(piece, 0))
                piece -= piece.max(axis=1, keepdims=True)
                own = np.take_along_axis(piece, targets[place], 1)[:, 0]
                costs[place] = np.log(np.exp(piece).sum(axis=1)) - own
        return cost_record(np.fmin(costs, _LARGEST_COST).reshape(truth.shape), truth != IGNORED)
