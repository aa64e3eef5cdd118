"""Accuracy: the share of answers whose class is the label."""

from typing import Self

import numpy as np

from routetune.evaluators.errors import ModelError
from routetune.evaluators.gate.scores.base import Batch, Evidence, MeanScore, cost_record
from routetune.evaluators.model.specs import show_shape
from routetune.evaluators.model.tensors import Array

CLASS_OUTPUT = r"logit|prob|score|class"
IGNORED = -100  # PyTorch's label for a position that does not count.
_VOID = 255  # The same, in segmentation masks.


class ClassAccuracy(MeanScore, frozen=True):
    """The share of rows, tokens or pixels whose label is among the best `top` classes."""

    output: str
    class_axis: int | None = None
    """None where the output is the class itself, or the one score of a yes or no."""
    cut: float | None = None
    """Above which such a single score means yes."""
    top: int = 1

    @classmethod
    def fit(cls, evidence: Evidence, top: int = 1) -> Self:
        """Find the output and its classes."""
        name = evidence.output(
            lambda value: top == 1 or value.dtype.kind == "f",
            "classes or class scores",
            r"(^|_)labels?$",
            CLASS_OUTPUT,
        )
        values = evidence.values(name)
        is_one_score = values[0].ndim == 1 or set(values[0].shape[1:]) == {1}
        if values[0].dtype.kind != "f":
            evidence.notes.append(f"The values of '{name}' are taken for classes.")
            return cls(name)
        axis = None if is_one_score else _class_axis(evidence, values[0])
        if axis is None or values[0].shape[axis] == 1:
            if top > 1:
                raise ModelError(
                    f"'{name}' has one score for each row, so it has no best {top} classes. Leave "
                    "--score out, and its values are held to the reference's."
                )
            cut = 0.5 if all(each.min() >= 0 and each.max() <= 1 for each in values) else 0.0
            evidence.notes.append(f"'{name}' is taken for yes (1) above {cut:g}, else no (0).")
            return cls(name, axis, cut)
        classes = values[0].shape[axis]
        if classes <= top:
            raise ModelError(
                f"'{name}' has {classes} classes, so any answer is among the best {top}. Lower K."
            )
        evidence.notes.append(f"Axis {axis} of '{name}' is taken for {classes} classes.")
        return cls(name, axis, top=top)

    def truth(self, reference: Batch, labels: Array | None) -> Array:
        """A class for each position, or IGNORED."""
        answers = self._answers(reference)
        if labels is None:
            counted = reference.unpadded(answers.shape) if answers.ndim > 1 else True
            return np.where(counted, answers, IGNORED)
        classes = 2 if self.cut is not None else None
        if self.cut is None and self.class_axis is not None:
            classes = reference.output(self.output).shape[self.class_axis]
        return class_labels(labels, answers.shape, classes, self.output)

    def record(self, batch: Batch, truth: Array) -> list[Array]:
        """The wrong answers in each row."""
        if self.top == 1 or self.class_axis is None:
            return cost_record(self._answers(batch) != truth, truth != IGNORED)
        scores = np.moveaxis(batch.output(self.output), self.class_axis, -1)
        own = np.take_along_axis(scores, np.maximum(truth, 0)[..., None], -1)
        rivals = (~(scores < own)).sum(-1) - 1  # A tie counts against the engine.
        return cost_record(rivals >= self.top, truth != IGNORED)

    def _answers(self, batch: Batch) -> Array:
        value = batch.output(self.output)
        if self.cut is not None:
            value = value > self.cut
        elif self.class_axis is not None:
            value = value.argmax(self.class_axis)
        return value.astype(np.int64)


def class_labels(labels: Array, shape: tuple[int, ...], classes: int | None, output: str) -> Array:
    """Some rows' labels as class numbers in this shape. One-hot rows are taken too."""
    size = int(np.prod(shape))
    if classes and labels.size == size * classes and labels.shape[-1] == classes:
        if not ((labels == 1).sum(-1) == 1).all() or np.count_nonzero(labels) != size:
            raise ModelError("--labels has several values for each row. Give one class for each.")
        labels = labels.argmax(-1)
    if labels.size != size:
        raise ModelError(
            f"--labels gives each row the shape {show_shape(labels.shape[1:])}, but '{output}' "
            f"answers with {show_shape(shape[1:])}. Give a class for each answer."
        )
    if labels.dtype.kind not in "iub":
        odd = labels[labels % 1 != 0] if labels.dtype.kind == "f" else labels.reshape(-1)
        if odd.size:
            raise ModelError(f"The label '{odd[0]}' is no class number. Give numbers, from 0.")
    numbers = labels.astype(np.int64).reshape(shape)
    if classes is None:
        return numbers
    if classes <= _VOID and len(shape) > 2:
        numbers = np.where(numbers == _VOID, IGNORED, numbers)
    wrong = numbers[(numbers != IGNORED) & ((numbers < 0) | (numbers >= classes))]
    if wrong.size:
        raise ModelError(
            f"The label {wrong[0]} is not among the {classes} classes of '{output}'. Number them "
            f"from 0 to {classes - 1}, or give {IGNORED} to leave an answer out."
        )
    return numbers


def _class_axis(evidence: Evidence, value: Array) -> int | None:
    given = evidence.settings.class_axis
    if given is not None:
        if not 0 < given < value.ndim:
            raise ModelError(
                f"--class-axis is {given}, but the output's shape is {show_shape(value.shape)}, "
                "with the rows first. Give one of its other axes."
            )
        return given
    labelled = None if evidence.labels is None else evidence.labels.shape[1:]
    return usual_class_axis(value.shape, labelled)


def usual_class_axis(shape: tuple[int, ...], labelled: tuple[int, ...] | None = None) -> int | None:
    """The one that a row's labels lack; else the last, or an image's channels."""
    axes = [axis for axis in range(1, len(shape)) if shape[axis] > 1]
    if not axes:
        return None
    axes = [a for a in range(1, len(shape)) if shape[1:a] + shape[a + 1 :] == labelled] or axes
    if len(shape) < 4 or shape[-1] < shape[1] == shape[2]:  # The second has its channels last.
        return axes[-1]
    return 1 if shape[1] == 1 and len(axes) > 1 else axes[0]
