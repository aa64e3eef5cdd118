"""Mean intersection over union, of the classes that a segmenter gives to pixels."""

import math
from typing import Self

import numpy as np

from routetune.evaluators.data.raw.pixels import size_of
from routetune.evaluators.errors import ModelError
from routetune.evaluators.gate.scores.base import Batch, Evidence, Score
from routetune.evaluators.gate.scores.classes import CLASS_OUTPUT, IGNORED, class_labels
from routetune.evaluators.gate.scores.rows import Rows
from routetune.evaluators.model.specs import show_shape
from routetune.evaluators.model.tensors import Array
from routetune.evaluators.tasks.segment.maps import class_map

# Rounding can remove a speck of a few pixels, which would cost as much as losing a whole class.
_SPECK_SHARE = 0.01


class MeanIntersectionOverUnion(Score, frozen=True):
    """Of the maps that users get, at the labels' size or else at the input's."""

    output: str
    smallest: float = 0.0
    """A class of fewer pixels, over all the images, is taken to have this many."""

    @classmethod
    def fit(cls, evidence: Evidence) -> Self:
        """Find the output. Against labels it is the usual figure, in which every class counts."""
        name = evidence.output(
            lambda value: value.dtype.kind == "f" and value.ndim == 4 and value.shape[1] > 1,
            "logits, as batch x classes x height x width",
            CLASS_OUTPUT,
            r"^out(put)?$",
        )
        if evidence.labels is None:
            return cls(name, _SPECK_SHARE * float(size_of(evidence.examples[0].inputs).prod()))
        if evidence.labels.ndim != 3:
            raise ModelError(
                f"For miou, a label is a map of classes, and --labels has the shape "
                f"{show_shape(evidence.labels.shape)}. Give an .npy of images x height x width."
            )
        return cls(name)

    def truth(self, reference: Batch, labels: Array | None) -> Array:
        """A class for each pixel, or IGNORED."""
        logits = reference.output(self.output)
        if labels is not None:
            return class_labels(labels, labels.shape, logits.shape[1], self.output).astype(np.int32)
        width, height = map(int, size_of(reference.inputs))
        return np.stack([class_map(each, height, width) for each in logits])

    def record(self, batch: Batch, truth: Array) -> list[Array]:
        """For each image and class, the pixels of the intersection and of the union."""
        counts = []
        for logits, expected in zip(batch.output(self.output), truth, strict=True):
            counted = expected != IGNORED
            found, right = class_map(logits, *expected.shape)[counted], expected[counted]
            shared, own, true = (
                np.bincount(each, minlength=len(logits))
                for each in (right[found == right], found, right)
            )
            counts.append([shared, own + true - shared])
        return [np.array(counts)]

    def value(self, rows: Rows, reference: Rows) -> float:
        shared, union = np.sum([record.sum(axis=0) for record in rows.records()], axis=0)
        errors = (union - shared)[union > 0] / np.maximum(union[union > 0], self.smallest)
        return 1 - float(errors.mean()) if errors.size else math.nan
