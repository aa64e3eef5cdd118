"""COCO's mean average precision, at overlaps of 0.50 to 0.95."""

import itertools
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import ClassVar, Self

import numpy as np

from routetune.evaluators.data.labels.coco import Annotated
from routetune.evaluators.data.raw import pixels
from routetune.evaluators.data.raw.image_steps import Detector, ImageSteps
from routetune.evaluators.data.raw.processor import Processor
from routetune.evaluators.gate.scores import boxes
from routetune.evaluators.gate.scores.base import Batch, Evidence, Score
from routetune.evaluators.gate.scores.rows import Rows
from routetune.evaluators.model.tensors import Array, Tensors
from routetune.evaluators.tasks.detect import layouts
from routetune.evaluators.tasks.detect.detections import (
    USUAL_THRESHOLD,
    candidates,
    detections,
    of_image,
)

# Of plain tensors, nearly all detections count. Without labels, the confident ones are the objects.
_LEAST_SCORE, _CONFIDENT = 0.001, 0.25
# Rounding can take a score that is this near to the threshold across it, so either side is right.
_DOUBT = 0.05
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
    steps: ImageSteps | None = None
    """Those of a model whose task is to detect. Only what its users would keep then counts."""
    is_ranked: bool = True
    """Whether a false detection costs less the lower its score is. A threshold keeps them all."""

    @classmethod
    def fit(cls, evidence: Evidence) -> Self:
        """What no file says, such as how images were resized, is taken as suits the reference."""
        steps = _steps(evidence)
        detector = (steps and steps.detector) or _fitted(evidence)
        if evidence.example_labels is None:
            return cls(detector, steps=steps, is_ranked=steps is None)
        examples = list(zip(evidence.examples, evidence.example_labels, strict=True))

        def reference_score(score: Self) -> float:
            truths = [score.truth(batch, labels) for batch, labels in examples]
            records = [score.record(b, t) for (b, _), t in zip(examples, truths, strict=True)]
            found, outcomes = zip(*records, strict=True)
            return float(np.nan_to_num(score._precision(found, outcomes, truths)))

        ways = itertools.product(["same"] if steps else _FRAMINGS, (False, True))
        best = max((cls(detector, *way, steps) for way in ways), key=reference_score)
        classes = "count the categories from 0" if best.numbers_categories else "are category ids"
        framing = "" if steps else f"the images are {_FRAMINGS[best.framing]} and "
        evidence.notes.append(
            f"The reference agrees best with the labels if {framing}its classes {classes}, so "
            "that is assumed."
        )
        return best

    def truth(self, reference: Batch, labels: Array | None) -> Array:
        """Each image's objects, as `Annotated.objects` has them, and padded."""
        if labels is not None:
            return _padded([self._objects(image, reference.inputs) for image in labels])
        least, sure = (_CONFIDENT,) * 2
        if self.steps:
            least, sure = USUAL_THRESHOLD - _DOUBT, USUAL_THRESHOLD + _DOUBT
        objects = []
        for kept, rivals in self._detections(reference, least):
            found = np.vstack([kept, rivals])
            # What is in doubt is marked as a crowd, which is neither missed nor falsely found.
            is_doubtful = (found[:, 4] < sure) | (np.arange(len(found)) >= len(kept))
            objects.append(np.column_stack([found[:, :4], found[:, 5], is_doubtful]))
        return _padded(objects)

    def record(self, batch: Batch, truth: Array) -> list[Array]:
        """Each detection's score and class, and what it hits."""
        images = self._detections(batch, USUAL_THRESHOLD if self.steps else _LEAST_SCORE)
        matched = [
            boxes.match_with_rivals(kept, rivals, objects[objects[:, 5] != _PADDING])
            for (kept, rivals), objects in zip(images, truth, strict=True)
        ]
        scores = [found[:, 4:].astype(np.float32) for found, _ in matched]
        return [_padded(scores), _padded([outcomes for _, outcomes in matched])]

    def value(self, rows: Rows, reference: Rows) -> float:
        return self._precision(rows.records(0), rows.records(1), rows.truths())

    def reads(self, rows: Rows) -> list[str]:
        return self.detector.outputs

    def _detections(self, batch: Batch, threshold: float) -> Iterator[tuple[Array, Array]]:
        """Each image's, and their rivals: the candidates that they were chosen from.

        Rounding decides which of two near scores survives suppression, so two right engines may
        keep different boxes. Against labels, only those that are kept count.
        """
        any_class = replace(self.detector, one_class_each=False)
        has_rivals = self.detector.has_repeats and not self.is_ranked
        for row in range(batch.rows):
            outputs = of_image(self.detector, batch.outputs, row)
            kept = detections(self.detector, outputs, threshold)
            rivals = candidates(any_class, outputs, threshold) if has_rivals else kept[:0]
            # A box with no area overlaps nothing, not even itself.
            yield kept[(kept[:, 2:4] > kept[:, :2]).all(axis=1)], rivals

    def _precision(
        self, found: Iterable[Array], outcomes: Iterable[Array], truths: Iterable[Array]
    ) -> float:
        scores, classes = np.concatenate([block.reshape(-1, 2) for block in found]).T
        hits = np.concatenate([block.reshape(-1, block.shape[-1]) for block in outcomes])
        objects = np.concatenate([block[block[..., 5] == 0][:, 4] for block in truths])
        classes = np.where(hits[:, 0] == _PADDING, np.nan, classes)
        if self.is_ranked:
            return boxes.mean_average_precision(classes, scores, hits, objects)
        # COCO leaves out a class that has no objects. Here its detections are false ones too.
        strays = np.setdiff1d(classes[hits[:, 0] == boxes.MISS], objects)
        objects = np.concatenate([objects, strays]) if len(objects) else objects
        return boxes.mean_average_precision(classes, None, hits, objects)

    def _objects(self, image: Annotated, inputs: Tensors) -> Array:
        frame = pixels.size_of(inputs)
        size = np.array(image.size) if all(image.size) else frame
        scale, shift = frame / size, np.zeros(2)
        if self.steps:
            place = pixels.placement((int(size[0]), int(size[1])), self.steps)
            scale, shift = np.divide(place.resized, size), np.array(place.corner)
        elif self.framing == "same":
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


def _steps(evidence: Evidence) -> ImageSteps | None:
    """The processor's, if they say how to read these outputs."""
    folder, outputs = evidence.settings.processor_folder, evidence.examples[0].outputs
    steps = Processor.load(folder).image if folder and not evidence.named_output else None
    return (
        steps if steps and steps.detector and outputs.keys() >= {*steps.detector.outputs} else None
    )


def _fitted(evidence: Evidence) -> Detector:
    classes = 0 if evidence.labels is None else len(evidence.labels[0].categories)
    examples = [(each.outputs, each.rows) for each in evidence.examples]
    detector = layouts.fit(examples, classes, evidence.named_output)
    evidence.notes.append(layouts.describe(detector))
    return detector


def _padded(tables: Sequence[Array]) -> Array:
    longest = max(map(len, tables))
    pad = partial(np.pad, constant_values=_PADDING)
    return np.stack([pad(table, ((0, longest - len(table)), (0, 0))) for table in tables])
