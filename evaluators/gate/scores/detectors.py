"""Reads detections from the outputs of the usual kinds of detector."""

import re
from typing import Self

import msgspec
import numpy as np

from routetune.evaluators.errors import ModelError
from routetune.evaluators.gate.scores import boxes
from routetune.evaluators.gate.scores.base import Batch, Evidence
from routetune.evaluators.model.tensors import Array

_LEAST_SCORE = 0.001
_MOST_CANDIDATES = 3000
_COCO_CLASSES = 80
_LARGEST_FRACTION = 2.0


class Detector(msgspec.Struct, frozen=True):
    """Where a detector's outputs keep their boxes, scores and classes."""

    boxes: str
    scores: str | None = None
    """None where the scores follow the box in its own row."""
    classes: str | None = None
    count: str | None = None
    """The output that says how many detections are filled in."""
    is_transposed: bool = False
    columns: str = "classes"
    """What follows a box: a score for each of the "classes"; "objectness" and then those; or a
    "score and class"."""
    activation: str = ""
    """What turns logits into scores: "sigmoid", or "softmax" with a last class for no object."""
    has_centres: bool = False
    is_fractional: bool = False
    """Whether boxes are in fractions of the image, not pixels."""

    @classmethod
    def fit(cls, evidence: Evidence) -> Self:
        """Recognise the outputs by their shapes, and then by the reference's values."""
        found = cls._by_shape(evidence)
        rows = ((batch, row) for batch in evidence.examples for row in range(batch.rows)[:4])
        table = np.concatenate([found._table(*each) for each in rows])
        if not len(table):
            raise ModelError("The reference detects nothing. Give images that hold objects.")
        rest = table[:, 4:]
        columns, activation = "classes", ""
        ends_in_a_class = not found.scores and rest.shape[1] == 2 and not (rest[:, 1] % 1).any()
        if found.classes or ends_in_a_class:
            columns = "score and class"
        elif rest.min() < 0 or rest.max() > 1:
            has_no_object = rest.shape[1] > 1 and np.mean(rest.argmax(1) == rest.shape[1] - 1) > 0.5
            activation = "softmax" if has_no_object else "sigmoid"
        elif not found.scores and not found.is_transposed:
            labelled = evidence.labels is not None and len(evidence.labels[0].categories)
            if rest.shape[1] == (labelled or _COCO_CLASSES) + 1:
                columns = "objectness"
        are_corners = np.mean((table[:, 2:4] >= table[:, :2]).all(axis=1)) > 0.99
        return msgspec.structs.replace(
            found,
            columns=columns,
            activation=activation,
            has_centres=not are_corners,
            is_fractional=bool(np.abs(table[:, :4]).max() <= _LARGEST_FRACTION),
        )

    @classmethod
    def _by_shape(cls, evidence: Evidence) -> Self:
        first = max(evidence.examples, key=lambda each: sum(v.size for v in each.outputs.values()))
        outputs = first.outputs
        floats = [name for name, value in outputs.items() if value.dtype.kind == "f"]
        counts = [n for n, v in outputs.items() if "num" in n.lower() and v.size == first.rows]
        count = next(iter(counts), None)
        separate = [n for n in floats if outputs[n].ndim > 1 and outputs[n].shape[-1] == 4]
        separate = [name for name in separate if "box" in name.lower()] or separate
        if len(separate) == 1 and not evidence.named_output:
            shape = outputs[separate[0]].shape[:-1]
            others = [name for name in outputs if name not in (*separate, *counts)]
            beside = [name for name in others if outputs[name].shape[: len(shape)] == shape]
            named = [n for n in beside if n not in floats or re.search("class|label", n.lower())]
            classes = [name for name in named if outputs[name].shape == shape]
            scores = [n for n in beside if n not in classes and outputs[n].ndim <= len(shape) + 1]
            if len(scores) == 1 and len(classes) <= 1:
                return cls(separate[0], scores[0], next(iter(classes), None), count)
        whole = [evidence.named_output] if evidence.named_output else floats
        whole = [n for n in whole if outputs[n].ndim in (2, 3) and max(outputs[n].shape[-2:]) > 4]
        if len(whole) != 1:
            raise ModelError(
                f"--score map cannot tell the boxes, scores and classes in "
                f"{evidence.described(list(outputs))}. Name the one output that holds them all, as "
                "in --score OUTPUT=map, or write your own score."
            )
        height, width = outputs[whole[0]].shape[-2:]
        is_transposed = 4 < height < width and width > _COCO_CLASSES + 5
        return cls(whole[0], count=count, is_transposed=is_transposed)

    def describe(self) -> str:
        """How the outputs are read, for the user to check."""
        form = "centre and size" if self.has_centres else "corners"
        unit = "fractions of the image" if self.is_fractional else "pixels"
        source = f"'{self.scores}'" if self.scores else "its other columns"
        meaning = {
            "classes": f"logits for a {self.activation}" if self.activation else "class scores",
            "objectness": "objectness and class scores",
            "score and class": "scores" if self.classes else "a score and a class",
        }[self.columns]
        return f"'{self.boxes}' is taken for boxes ({form}, in {unit}), and {source} for {meaning}."

    def detections(self, batch: Batch, row: int) -> Array:
        """One image's, best first, each as left, top, right, bottom, score and class."""
        table = self._table(batch, row)
        corners = boxes.from_centres(table[:, :4]) if self.has_centres else table[:, :4]
        rest = table[:, 4:]
        if self.columns == "score and class":
            found = np.hstack([corners, rest])[np.argsort(-rest[:, 0], kind="stable")]
            return found[found[:, 4] > 0][: boxes.MOST_DETECTIONS]
        scores = self._class_scores(rest)
        places, classes = np.nonzero(scores > _LEAST_SCORE)
        best = np.argsort(-scores[places, classes], kind="stable")[:_MOST_CANDIDATES]
        places, classes = places[best], classes[best]
        found = np.column_stack([corners[places], scores[places, classes], classes])
        # A set predictor, which gives logits, needs no suppression.
        return found[: boxes.MOST_DETECTIONS] if self.activation else boxes.suppressed(found)

    def _class_scores(self, rest: Array) -> Array:
        if self.activation == "softmax":
            powers = np.exp(rest - rest.max(axis=1, keepdims=True))
            shares = (powers / powers.sum(axis=1, keepdims=True))[:, :-1]
            return np.asarray(shares * (shares == shares.max(axis=1, keepdims=True)))
        if self.activation == "sigmoid":
            return np.asarray((1 + np.tanh(rest / 2)) / 2)
        return rest[:, :1] * rest[:, 1:] if self.columns == "objectness" else rest

    def _table(self, batch: Batch, row: int) -> Array:
        """One image's outputs side by side, with a row for each candidate."""
        is_batched = batch.outputs[self.boxes].ndim == 3
        if not is_batched and batch.rows > 1:
            raise ModelError(f"'{self.boxes}' has no batch axis. Give samples of one image each.")
        parts = [batch.outputs[name] for name in (self.boxes, self.scores, self.classes) if name]
        parts = [part[row] if is_batched else part for part in parts]
        table = (parts[0].T if self.is_transposed else np.column_stack(parts)).astype(np.float64)
        return table[: int(batch.outputs[self.count].reshape(-1)[row])] if self.count else table
