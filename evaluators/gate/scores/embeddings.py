"""Scores of embeddings: their cosine to the reference's, and recall among nearest neighbours."""

from typing import ClassVar, Self

import numpy as np

from routetune.evaluators.errors import ModelError
from routetune.evaluators.gate.scores.base import Batch, Evidence, MeanScore, cost_record
from routetune.evaluators.gate.scores.rows import Rows, joined
from routetune.evaluators.model.specs import show_shape
from routetune.evaluators.model.tensors import Array
from routetune.evaluators.tasks.embed.pooling import OUTPUTS, pooled

_QUERY_BLOCK, _GALLERY_BLOCK = 128, 4096
_TIED_COSINES = 1e-6


def embedding_output(evidence: Evidence) -> str:
    """The output that holds embeddings: pooled ones before those of tokens."""
    name = evidence.output(lambda v: v.dtype.kind == "f" and v[0].size > 1, "embeddings", *OUTPUTS)
    pooling = ", averaged over its unpadded positions" if evidence.values(name)[0].ndim > 2 else ""
    evidence.notes.append(f"'{name}'{pooling}{',' if pooling else ''} is taken for the embedding.")
    return name


def unit_vectors(batch: Batch, name: str) -> Array:
    """A unit vector for each row: the mean over its tokens, less padding, or over its pixels."""
    value = batch.output(name).astype(np.float64)
    if value.ndim == 3 and value.shape[2] > 1:
        value = pooled(value, batch.unpadded(value.shape[:2]))
    elif value.ndim > 2:
        value = value.reshape(*value.shape[:2], -1).sum(axis=2)
    return _unit(value)


class Cosine(MeanScore, frozen=True):
    """The mean cosine between each row's embedding and the reference's, or its label."""

    step: ClassVar[float] = 0.0
    output: str

    @classmethod
    def fit(cls, evidence: Evidence) -> Self:
        """Find the output."""
        return cls(embedding_output(evidence))

    def truth(self, reference: Batch, labels: Array | None) -> Array:
        """A unit vector for each row."""
        vectors = unit_vectors(reference, self.output)
        if labels is None:
            return vectors
        if labels.shape != vectors.shape or labels.dtype.kind not in "fiu":
            raise ModelError(
                f"For cosine, a label is a vector of {vectors.shape[1]} numbers, and not "
                f"{labels.dtype} {show_shape(labels.shape[1:])}. Leave --labels out to compare "
                "with the reference, or use --score recall@1 for classes."
            )
        return _unit(labels.astype(np.float64))

    def record(self, batch: Batch, truth: Array) -> list[Array]:
        vectors = unit_vectors(batch, self.output)
        distances = np.maximum(1 - (vectors * truth).sum(axis=1), 0)
        is_same = (vectors == truth).all(axis=1)  # Two zero vectors too.
        return cost_record(np.where(is_same, 0, distances), np.ones(batch.rows, bool))


class Recall(MeanScore, frozen=True):
    """Retrieval by cosine, with each row as a query among all the other rows.

    With labels, it is the share of queries with a row of their own label among the nearest K.
    Without, it is the share of the reference's nearest K that are found.
    """

    is_sample_by_sample: ClassVar[bool] = False
    output: str
    k: int
    has_labels: bool

    @classmethod
    def fit(cls, evidence: Evidence, k: int) -> Self:
        """Find the output, and make sure that there are rows to miss."""
        if evidence.rows <= k + 1:
            raise ModelError(
                f"recall@{k} looks for each row's neighbours among the others, and the samples "
                f"have only {evidence.rows} rows, so any answer would do. Give more, or lower K."
            )
        if evidence.labels is not None and evidence.labels.size != evidence.rows:
            raise ModelError("For recall, --labels gives one label to each row. Give one column.")
        return cls(embedding_output(evidence), k, evidence.labels is not None)

    def truth(self, reference: Batch, labels: Array | None) -> Array:
        """Each row's label, if it has one."""
        return np.zeros(reference.rows) if labels is None else labels.reshape(-1)

    def record(self, batch: Batch, truth: Array) -> list[Array]:
        return [unit_vectors(batch, self.output).astype(np.float32)]

    def costs(self, rows: Rows, reference: Rows) -> Array:
        """Each query's misses, and how many it could have."""
        k = min(self.k, len(rows) - 1)
        vectors, expected = (np.asarray(joined(each.records())) for each in (rows, reference))
        labels = np.concatenate(list(rows.truths()))
        costs = np.zeros((len(vectors), 2))
        for start in range(0, len(vectors) if k else 0, _QUERY_BLOCK):
            queries = np.arange(start, min(start + _QUERY_BLOCK, len(vectors)))
            found = _nearest(vectors, queries, k)
            if self.has_labels:
                costs[queries, 0] = ~(labels[found] == labels[queries, None]).any(axis=1)
                costs[queries, 1] = 1
            else:
                last = _cosines(expected, queries, _nearest(expected, queries, k)).min(axis=1)
                missed = _cosines(expected, queries, found) < last[:, None] - _TIED_COSINES
                costs[queries, 0] = missed.sum(axis=1)
                costs[queries, 1] = k
        return costs


def _nearest(vectors: Array, queries: Array, k: int) -> Array:
    """The k other rows that are nearest to each of these, in no order."""
    best: Array = np.empty((len(queries), 0), np.float32)
    places: Array = np.empty((len(queries), 0), np.int64)
    for start in range(0, len(vectors), _GALLERY_BLOCK):
        gallery = np.arange(start, min(start + _GALLERY_BLOCK, len(vectors)))
        cosines = vectors[queries] @ vectors[start : start + _GALLERY_BLOCK].T
        cosines[queries[:, None] == gallery] = -np.inf
        best = np.hstack([best, cosines])
        places = np.hstack([places, np.broadcast_to(gallery, cosines.shape)])
        if best.shape[1] > k:
            kept = np.argpartition(-best, k, axis=1)[:, :k]
            best, places = (np.take_along_axis(each, kept, 1) for each in (best, places))
    return places


def _cosines(vectors: Array, queries: Array, others: Array) -> Array:
    columns = [(vectors[queries] * vectors[column]).sum(axis=1) for column in others.T]
    return np.stack(columns, axis=1)


def _unit(vectors: Array) -> Array:
    lengths = np.linalg.norm(vectors, axis=1, keepdims=True)
    return np.asarray(vectors / np.where(lengths > 0, lengths, 1))
