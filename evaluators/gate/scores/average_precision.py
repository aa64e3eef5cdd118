"""COCO's mean average precision, at overlaps of 0.50 to 0.95."""

import itertools
from collections.abc import Iterable, Sequence
from functools import partial
from typing import ClassVar, Self

import numpy as np

from routetune.evaluators.data.labels.coco import Annotated
from routetune.evaluators.gate.scores import boxes
from routetune.evaluators.gate.scores.base import Batch, Evidence, Score
from routetune.evaluators.gate.scores.detectors import Detector
from routetune.evaluators.gate.scores.rows import Rows
from routetune.evaluators.model.tensors import Array, Tensors

# Without labels, the reference's detections from this score up are the objects.
_CONFIDENT = 0.25
_PADDING = -1
_FRAMINGS = {
    "stretched": "stretched to the input's size",
    "same": "in the annotations' own pixels",
    "centred": "scaled to fit the input, and padded on both sides",
    "cornered": "scaled to fit the input, and padded on the right and below",
}


class MeanAveragePrecision(Score, frozen=True):
    """Of a detector's outputs. Objects are moved into the frame and the classes that it uses."""

    counts_may_differ: ClassVar[bool] = True
    detector: Detector
    framing: str = "same"
    """How the images were fitted to the model's input: a key of `_FRAMINGS`."""
    numbers_categories: bool = False
    """Whether the model counts the categories from 0, in place of using their ids."""

    @classmethod
    def fit(cls, evidence: Evidence) -> Self:
        """No file says how images were resized. The way that suits the reference best is taken."""
        detector = Detector.fit(evidence)
        evidence.notes.append(detector.describe())
        if evidence.example_labels is None:
            return cls(detector)
        examples = list(zip(evidence.examples, evidence.example_labels, strict=True))

        def reference_score(score: Self) -> float:
            truths = [score.truth(batch, labels) for batch, labels in examples]
            records = [score.record(b, t) for (b, _), t in zip(examples, truths, strict=True)]
            found, outcomes = zip(*records, strict=True)
            return float(np.nan_to_num(_precision(found, outcomes, truths)))

        ways = itertools.product(_FRAMINGS, (False, True))
        best = max((cls(detector, *way) for way in ways), key=reference_score)
        classes = "count the categories from 0" if best.numbers_categories else "are category ids"
        evidence.notes.append(
            f"The reference agrees best with the labels if the images are "
            f"{_FRAMINGS[best.framing]} and its classes {classes}, so that is assumed."
        )
        return best

    def truth(self, reference: Batch, labels: Array | None) -> Array:
        """Each image's objects, as `Annotated.objects` has them, and padded."""
        if labels is not None:
            return _padded([self._objects(image, reference.inputs) for image in labels])
        objects = []
        for row in range(reference.rows):
            found = self.detector.detections(reference, row)
            has_area = (found[:, 2:4] > found[:, :2]).all(axis=1)
            found = found[(found[:, 4] >= _CONFIDENT) & has_area]
            objects.append(np.column_stack([found[:, :4], found[:, 5], np.zeros(len(found))]))
        return _padded(objects)

    def record(self, batch: Batch, truth: Array) -> list[Array]:
        """Each detection's score and class, and what it hits."""
        found = [self.detector.detections(batch, row) for row in range(batch.rows)]
        outcomes = [
            boxes.match(detections, objects[objects[:, 5] != _PADDING])
            for detections, objects in zip(found, truth, strict=True)
        ]
        return [_padded([each[:, 4:].astype(np.float32) for each in found]), _padded(outcomes)]

    def value(self, rows: Rows, reference: Rows) -> float:
        return _precision(rows.records(0), rows.records(1), rows.truths())

    def reads(self, rows: Rows) -> list[str]:
        own = self.detector
        return [name for name in (own.boxes, own.scores, own.classes, own.count) if name]

    def _objects(self, image: Annotated, inputs: Tensors) -> Array:
        frame = _input_size(inputs)
        size = np.array(image.size) if all(image.size) else frame
        scale, shift = frame / size, np.zeros(2)
        if self.framing == "same":
            scale = np.ones(2)
        elif self.framing != "stretched":
            scale = np.full(2, scale.min())
            if self.framing == "centred":
                shift = (frame - size * scale) / 2
        objects = image.objects.copy()
        objects[:, :4] = objects[:, :4] * np.tile(scale, 2) + np.tile(shift, 2)
        if self.detector.is_fractional:
            objects[:, :4] /= np.tile(frame, 2)
        if self.numbers_categories:
            objects[:, 4] = np.searchsorted(image.categories, objects[:, 4])
        return objects


def _input_size(inputs: Tensors) -> Array:
    """The width and height of the image, whether its channels come first or last."""
    shape = max(inputs.values(), key=lambda value: value.size).shape
    if len(shape) < 3:
        return np.ones(2)
    height, width = shape[-3:-1] if shape[-1] <= 4 < shape[-3] else shape[-2:]
    return np.array([width, height], np.float64)


def _padded(tables: Sequence[Array]) -> Array:
    longest = max(map(len, tables))
    pad = partial(np.pad, constant_values=_PADDING)
    return np.stack([pad(table, ((0, longest - len(table)), (0, 0))) for table in tables])


def _precision(found: Iterable[Array], outcomes: Iterable[Array], truths: Iterable[Array]) -> float:
    detections = np.concatenate([block.reshape(-1, 2) for block in found])
    hits = np.concatenate([block.reshape(-1, block.shape[-1]) for block in outcomes])
    objects = np.concatenate([block[block[..., 5] == 0][:, 4] for block in truths])
    classes = np.where(hits[:, 0] == _PADDING, np.nan, detections[:, 1])
    return boxes.mean_average_precision(classes, detections[:, 0], hits, objects)
