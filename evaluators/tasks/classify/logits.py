"""Finds a model's class scores among its outputs, and turns logits into probabilities."""

import re
from dataclasses import dataclass
from typing import Self

import numpy as np

from routetune.evaluators.data.raw.processor import Processor
from routetune.evaluators.model.specs import ModelInfo
from routetune.evaluators.model.tensors import Array

_NO_SCORES = r"embed|hidden|pool|feat"


@dataclass(frozen=True)
class Logits:
    """The output that has a score for each class, along its last axis."""

    name: str
    classes: int
    is_certain: bool
    """Whether its name or the model's labels say so, and not only its shape."""

    @classmethod
    def of(cls, info: ModelInfo, processor: Processor, axes: int) -> Self | None:
        """The one called `logits`, or the only one with so many axes, if there is such a one."""
        if processor.head is None or not info.is_one_call:
            return None
        floats = [spec for spec in info.outputs if spec.dtype.startswith("float")]
        shaped = [spec for spec in floats if len(spec.dims or ()) == axes]
        shaped = [spec for spec in shaped if not re.search(_NO_SCORES, spec.name)]
        fitting = [spec for spec in shaped if spec.name == "logits"] or shaped
        if len(fitting) != 1:
            return None
        name, width = fitting[0].name, (fitting[0].dims or ())[-1]
        named = len(processor.classes)
        classes = width if isinstance(width, int) else named
        return cls(name, classes, name == "logits" or classes == named) if classes else None


def softmax(logits: Array) -> Array:
    """Along the last axis, in fp32."""
    logits = logits.astype(np.float32, copy=False)
    powers = np.exp(logits - logits.max(axis=-1, keepdims=True))
    return np.asarray(powers / powers.sum(axis=-1, keepdims=True))


def sigmoid(logits: Array) -> Array:
    """In fp32, and without overflow."""
    return np.asarray(np.exp(-np.logaddexp(0, -logits.astype(np.float32, copy=False))))


def unchanged(logits: Array) -> Array:
    """In fp32."""
    return logits.astype(np.float32, copy=False)
