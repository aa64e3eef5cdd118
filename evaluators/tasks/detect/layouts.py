"""Works out how to read a detector that nothing describes, from its outputs for some images."""

import re
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from routetune.evaluators.data.raw.image_steps import Detector
from routetune.evaluators.errors import ModelError
from routetune.evaluators.model.specs import show_shape
from routetune.evaluators.model.tensors import Tensors
from routetune.evaluators.tasks.detect.detections import of_image, table

_COCO_CLASSES = 80
_LARGEST_FRACTION = 2.0
_IMAGES_OF_A_BATCH = 4
Example = tuple[Tensors, int]
"""The outputs for a batch, and how many images it has."""


def fit(examples: Sequence[Example], classes: int = 0, named: str = "") -> Detector:
    """Recognise the outputs by their shapes, and then by their values.

    `classes` is their number if it is known, and `named` the one output that holds everything.
    """
    found = _by_shape(*max(examples, key=lambda each: sum(v.size for v in each[0].values())), named)
    if any(count > 1 and outputs[found.boxes].ndim != 3 for outputs, count in examples):
        raise ModelError(f"'{found.boxes}' has no batch axis. Give the model a batch size of 1.")
    images = ((outputs, row) for outputs, n in examples for row in range(n)[:_IMAGES_OF_A_BATCH])
    rows = np.concatenate([table(found, of_image(found, *each)) for each in images])
    if not len(rows):
        raise ModelError("The reference detects nothing. Give images that hold objects.")
    rest = rows[:, 4:]
    columns, activation = "classes", ""
    ends_in_a_class = not found.scores and rest.shape[1] == 2 and not (rest[:, 1] % 1).any()
    if found.classes or ends_in_a_class:
        columns = "score and class"
    elif rest.min() < 0 or rest.max() > 1:
        has_no_object = rest.shape[1] > 1 and np.mean(rest.argmax(1) == rest.shape[1] - 1) > 0.5
        activation = "softmax" if has_no_object else "sigmoid"
    elif not (found.scores or found.is_transposed):
        columns = "objectness" if rest.shape[1] == (classes or _COCO_CLASSES) + 1 else columns
    are_corners = np.mean((rows[:, 2:4] >= rows[:, :2]).all(axis=1)) > 0.99
    return replace(
        found,
        columns=columns,
        activation=activation,
        has_centres=not are_corners,
        is_fractional=bool(np.abs(rows[:, :4]).max() <= _LARGEST_FRACTION),
    )


def describe(detector: Detector) -> str:
    """How the outputs are read, for the user to check."""
    form = "centre and size" if detector.has_centres else "corners"
    unit = "fractions of the image" if detector.is_fractional else "pixels"
    source = f"'{detector.scores}'" if detector.scores else "its other columns"
    activation = detector.activation
    meaning = {
        "classes": f"logits for a {activation}" if activation else "class scores",
        "objectness": "objectness and class scores",
        "score and class": "scores" if detector.classes else "a score and a class",
    }[detector.columns]
    return f"'{detector.boxes}' is taken for boxes ({form}, in {unit}), and {source} for {meaning}."


def _by_shape(outputs: Tensors, images: int, named: str) -> Detector:
    floats = [name for name, value in outputs.items() if value.dtype.kind == "f"]
    counts = [n for n, v in outputs.items() if "num" in n.lower() and v.size == images]
    count = next(iter(counts), None)
    separate = [n for n in floats if outputs[n].ndim > 1 and outputs[n].shape[-1] == 4]
    separate = [name for name in separate if "box" in name.lower()] or separate
    if len(separate) == 1 and not named:
        shape = outputs[separate[0]].shape[:-1]
        others = [name for name in outputs if name not in (*separate, *counts)]
        beside = [name for name in others if outputs[name].shape[: len(shape)] == shape]
        labels = [n for n in beside if n not in floats or re.search("class|label", n.lower())]
        classes = [name for name in labels if outputs[name].shape == shape]
        scores = [n for n in beside if n not in classes and outputs[n].ndim <= len(shape) + 1]
        if len(scores) == 1 and len(classes) <= 1:
            return Detector(separate[0], scores[0], next(iter(classes), None), count)
    whole = [named] if named else floats
    whole = [n for n in whole if outputs[n].ndim in (2, 3) and max(outputs[n].shape[-2:]) > 4]
    if len(whole) != 1:
        listed = ", ".join(f"'{n}' ({v.dtype}, {show_shape(v.shape)})" for n, v in outputs.items())
        raise ModelError(
            f"routetune cannot tell the boxes, scores and classes in {listed}. Sweep the model as "
            "plain tensors. To score it, name the one output that holds them all, as in --score "
            "OUTPUT=map, or write your own score."
        )
    height, width = outputs[whole[0]].shape[-2:]
    is_transposed = 4 < height < width and width > _COCO_CLASSES + 5
    return Detector(whole[0], count=count, is_transposed=is_transposed)
