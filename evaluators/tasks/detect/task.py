"""The objects in each image, with their boxes in that image's own pixels."""

from collections.abc import Iterator, Sequence
from functools import cached_property, partial
from numbers import Real
from typing import Any

import numpy as np

from routetune.evaluators.data.raw import pixels
from routetune.evaluators.data.raw.image_steps import Detector
from routetune.evaluators.data.raw.processor import Processor
from routetune.evaluators.errors import ModelError
from routetune.evaluators.model.specs import ModelInfo
from routetune.evaluators.model.tensors import Tensors
from routetune.evaluators.tasks.base import Question
from routetune.evaluators.tasks.detect.detections import USUAL_THRESHOLD, detections
from routetune.evaluators.tasks.itemwise.base import Itemwise, queued
from routetune.evaluators.tasks.itemwise.request import Request, Row

Detection = dict[str, Any]
_COMPARED = 10


class Detect(Itemwise):
    """An image model whose processor says where its outputs keep boxes, scores and classes."""

    calls = ("detect",)
    needs = "outputs that hold boxes and their scores, and a sweep with images as --inputs"
    default_score = "map"

    @classmethod
    def recognises(cls, info: ModelInfo, processor: Processor) -> bool:
        detector = processor.image and processor.image.detector
        return bool(detector and {spec.name for spec in info.outputs} >= set(detector.outputs))

    @cached_property
    def labels(self) -> tuple[str, ...]:
        """Empty if no file names them."""
        return self.processor.labels(len(self.processor.classes))

    @queued
    def detect(self, images: Any, *, threshold: float = USUAL_THRESHOLD) -> Request[Any]:
        """Return, for each image, its objects that score above the threshold, best first.

        Each has a `label`, a `score` and a `box`: left, top, right and bottom, in its own pixels.
        """
        if isinstance(threshold, bool) or not (isinstance(threshold, Real) and 0 <= threshold <= 1):
            raise ModelError(f"threshold is {threshold!r:.40}. Give a number from 0 to 1.")
        return self.request(images, partial(self._objects, float(threshold)))

    def batch_outputs(self, inputs: Tensors, outputs: Tensors, rows: Sequence[Row]) -> Tensors:
        """The outputs for a lone image may lack the batch's axis."""
        if outputs[self._detector.boxes].ndim == 3:
            return outputs
        return {name: value[None] for name, value in outputs.items()}

    def questions(self, model: Any, preprocessor: Any, items: Sequence[Any]) -> Iterator[Question]:
        """Near scores may change places, so each of our best is held to the nearest of theirs."""

        def ours(image: Any) -> tuple[Any, ...]:
            found = self.detect(image, threshold=0)
            best = [each | {"box": np.array(each["box"])} for each in found[:_COMPARED]]
            return np.array([each["score"] for each in found]), best

        def theirs(image: Any) -> tuple[Any, ...]:
            outputs = model(preprocessor.batch(image))
            (found,) = preprocessor.post_process_object_detection(outputs, 0, [image.size[::-1]])
            scores, classes, boxes = (found[key].numpy() for key in ("scores", "labels", "boxes"))
            names = np.array([model.config.id2label[each] for each in classes.tolist()])
            nearest = [
                np.argmin(abs(boxes - own["box"]).sum(1) + (names != own["label"]) * image.width)
                for own in self.detect(image, threshold=0)[:_COMPARED]
            ]
            best = [{"label": str(names[n]), "score": scores[n], "box": boxes[n]} for n in nearest]
            return np.sort(scores)[::-1], best

        for image in items:
            yield f"an image of {image.size}", partial(ours, image), partial(theirs, image)

    @property
    def _detector(self) -> Detector:
        assert self.processor.image is not None and self.processor.image.detector is not None
        return self.processor.image.detector

    def _objects(self, threshold: float, row: Row, outputs: Tensors) -> list[Detection]:
        detector = self._detector
        place: pixels.Placement = row.context
        found = detections(detector, outputs, threshold)
        boxes = place.in_image(
            found[:, :4] * (np.tile(place.frame, 2) if detector.is_fractional else 1)
        )
        if detector.clips:
            boxes = boxes.clip(0, np.tile(place.image, 2))
        return [
            {"label": self._label(int(number)), "score": score, "box": box}
            for (score, number), box in zip(found[:, 4:].tolist(), boxes.tolist(), strict=True)
        ]

    def _label(self, number: int) -> str:
        return self.labels[number] if 0 <= number < len(self.labels) else f"LABEL_{number}"


TASK = Detect
