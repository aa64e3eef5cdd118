"""Normalized discounted cumulative gain: how well a reranker orders each query's passages."""

from collections import defaultdict
from dataclasses import replace
from typing import ClassVar, Self

import numpy as np

from routetune.evaluators.errors import ModelError
from routetune.evaluators.gate.scores.base import Batch, Evidence, MeanScore
from routetune.evaluators.gate.scores.bound import ScoreResult
from routetune.evaluators.gate.scores.rows import Rows
from routetune.evaluators.model.tensors import Array
from routetune.evaluators.tasks.rerank.task import QUERY


class Ndcg(MeanScore, frozen=True):
    """The mean over the queries, each with the rows that have it as their first text.

    A passage's gain is its label. Without labels, the reference's best K gain K, K - 1 and so on.
    A shorter list counts down to 0.
    """

    step: ClassVar[float] = 0.01  # About what it costs to swap the best two of ten.
    is_sample_by_sample: ClassVar[bool] = False
    if_empty: ClassVar[str] = "no query has passages that differ in relevance"
    output: str
    k: int
    has_labels: bool

    @classmethod
    def fit(cls, evidence: Evidence, k: int) -> Self:
        """Find the output, and check the labels."""
        outputs, labels = evidence.examples[0].outputs, evidence.labels
        if QUERY not in outputs:
            raise ModelError(
                "ndcg needs a reranker with its tokenizer, and takes no output's name. Give "
                "queries and passages as --inputs, or choose another score."
            )
        if labels is not None and (
            labels.size != evidence.rows or labels.dtype.kind not in "fiub" or not labels.min() >= 0
        ):
            raise ModelError("For ndcg, a label is a passage's relevance. Give a number from 0.")
        return cls(next(name for name in outputs if name != QUERY), k, labels is not None)

    def truth(self, reference: Batch, labels: Array | None) -> Array:
        """Each row's query, and its label or else the reference's score."""
        relevance = reference.output(self.output) if labels is None else labels.reshape(-1)
        return np.stack([reference.output(QUERY), relevance], axis=1, dtype=np.float64)

    def record(self, batch: Batch, truth: Array) -> list[Array]:
        return [batch.output(self.output)]

    def costs(self, rows: Rows, reference: Rows) -> Array:
        """What each query misses of the best order. One that has no wrong order has no weight."""
        scores = np.concatenate(list(rows.records()))
        queries, relevance = np.concatenate(list(rows.truths())).T
        places = defaultdict(list)
        for place, query in enumerate(queries):
            places[query].append(place)
        costs = np.zeros((len(places), 2))
        for number, own in enumerate(places.values()):
            gains = relevance[own] if self.has_labels else self._gains(relevance[own])
            if gains.min() < gains.max():
                share = self._gained(gains, scores[own]) / self._gained(gains, gains)
                costs[number] = max(1 - share, 0), 1
        return costs

    def compare(self, engine: Rows, reference: Rows) -> ScoreResult:
        """Its interval is over the queries."""
        return replace(super().compare(engine, reference), rows=len(engine))

    def _gains(self, scores: Array) -> Array:
        ordered = np.sort(scores)
        better = len(scores) - np.searchsorted(ordered, scores, side="right")
        return np.asarray(np.clip(self.k - better, 0, None) - max(self.k - better.max(), 0))

    def _gained(self, gains: Array, scores: Array) -> float:
        """Passages with one score share their places, as in scikit-learn."""
        _, tie, counts = np.unique(-scores, return_inverse=True, return_counts=True)
        in_order = np.repeat(np.bincount(tie, gains) / counts, counts)[: self.k]
        return float(in_order @ (1 / np.log2(np.arange(len(in_order)) + 2)))
