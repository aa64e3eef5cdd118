"""A class for each pixel of an image, at that image's own size."""

from collections.abc import Iterator, Sequence
from functools import cached_property, partial
from typing import Any

import numpy as np

from routetune.evaluators.data.raw.processor import Processor
from routetune.evaluators.model.specs import ModelInfo, TensorSpec
from routetune.evaluators.model.tensors import Array, Tensors
from routetune.evaluators.tasks.base import Question
from routetune.evaluators.tasks.itemwise.base import Itemwise, queued
from routetune.evaluators.tasks.itemwise.request import Request, Row
from routetune.evaluators.tasks.segment.maps import class_map

# Two fp32 runtimes may each choose another class where two are all but tied.
_TIED_SHARE = 1e-3


class Segment(Itemwise):
    """An image model that gives a map of logits for each class."""

    calls = ("segment",)
    needs = "an output of batch x classes x height x width, and a sweep with images as --inputs"
    default_score = "miou"

    @classmethod
    def recognises(cls, info: ModelInfo, processor: Processor) -> bool:
        """Features and pictures have that shape too, so the name or the classes must agree."""
        spec = _maps(info) if processor.head and cls.takes(info, processor) else None
        return spec is not None and (
            spec.name == "logits" or _count(spec) == len(processor.classes)
        )

    @classmethod
    def takes(cls, info: ModelInfo, processor: Processor) -> bool:
        return processor.image is not None and _maps(info) is not None

    @cached_property
    def labels(self) -> tuple[str, ...]:
        return self.processor.labels(_count(self._output) or len(self.processor.classes))

    @queued
    def segment(self, images: Any) -> Request[Any]:
        """Return, for each image, an array of class numbers with its height and width."""
        return self.request(images, self._classes)

    def questions(self, model: Any, preprocessor: Any, items: Sequence[Any]) -> Iterator[Question]:
        def theirs(image: Any) -> Array:
            outputs = model(preprocessor.batch(image))
            (own,) = preprocessor.post_process_semantic_segmentation(outputs, [image.size[::-1]])
            expected, found = own.numpy(), self.segment(image)
            return np.asarray(found if np.mean(found != expected) < _TIED_SHARE else expected)

        for image in items if hasattr(preprocessor, "post_process_semantic_segmentation") else ():
            yield f"an image of {image.size}", partial(self.segment, image), partial(theirs, image)

    @cached_property
    def _output(self) -> TensorSpec:
        spec = _maps(self.info)
        assert spec is not None
        return spec

    def _classes(self, row: Row, outputs: Tensors) -> Array:
        width, height = row.context.image
        return class_map(outputs[self._output.name], height, width)


def _maps(info: ModelInfo) -> TensorSpec | None:
    """The output named logits, or else the first of that form: later ones are auxiliary heads."""
    floats = (spec for spec in info.outputs if spec.dtype.startswith("float"))
    maps = [spec for spec in floats if len(spec.dims or ()) == 4 and _count(spec) != 1]
    return min(maps, key=lambda spec: spec.name != "logits", default=None)


def _count(spec: TensorSpec) -> int | None:
    classes = (spec.dims or ())[1]
    return classes if isinstance(classes, int) else None


TASK = Segment
