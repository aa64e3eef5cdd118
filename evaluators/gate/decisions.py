"""Tells which outputs hold class scores, and counts the decisions that an engine changes."""

import re

import numpy as np

from routetune.evaluators.gate.criteria import Check
from routetune.evaluators.gate.rankings import are_probabilities
from routetune.evaluators.gate.scores.base import Batch
from routetune.evaluators.gate.scores.classes import CLASS_OUTPUT, usual_class_axis
from routetune.evaluators.gate.scores.rows import count_rows
from routetune.evaluators.model.tensors import Array, Tensors
from routetune.evaluators.tasks.base import Case

_OTHER_OUTPUT = r"emb|hidden|feat|pool|state|latent|vector|att(n|ention)|box|coord|point"
# Scores this close, for their size, differ only by the reference's own rounding.
_TIED = 1e-6


def count(check: Check, case: Case, inputs: Tensors) -> tuple[int, int]:
    """How many decisions differ from the reference's, and how many there are, less padding."""
    name = check.output
    batch = Batch(inputs, case.expected, count_rows(inputs, {name: case.expected[name]}))
    expected = batch.output(name)
    found = case.found[name].reshape(expected.shape)
    axis = check.metric.class_axis
    if not (axis and axis < expected.ndim):
        axis = usual_class_axis(expected.shape)
    if axis is None or expected.shape[axis] == 1:  # Each value is a yes or a no.
        cut = 0.5 if _is_within_0_and_1(expected) and "logit" not in name.lower() else 0.0
        found, expected = (np.stack([np.full_like(v, cut), v], -1) for v in (found, expected))
        if not re.search(CLASS_OUTPUT, name.lower()):
            return 0, 0
    else:
        found, expected = (np.moveaxis(each, axis, -1) for each in (found, expected))
        if not _holds_classes(name.lower(), expected, batch):
            return 0, 0
    best = expected.max(-1)
    chosen = np.take_along_axis(expected, found.argmax(-1)[..., None], -1)[..., 0]
    counted = np.isfinite(best) & (batch.unpadded(best.shape) if best.ndim > 1 else True)
    changed = chosen[counted] < best[counted] - _TIED * np.abs(best[counted])
    return int(changed.sum()), changed.size


def _holds_classes(name: str, values: Array, batch: Batch) -> bool:
    """By name or by summing to 1. Failing that, a row of numbers that is nothing else known."""
    is_named = re.search(CLASS_OUTPUT, name) is not None
    if not values.size or (re.search(_OTHER_OUTPUT, name) and "logit" not in name):
        return False
    if values.ndim > 2:
        if any("box" in each.lower() for each in batch.outputs):
            return False  # Most of a detector's candidates are nothing, of whichever class.
        return are_probabilities(values) or (is_named and not _is_within_0_and_1(values))
    if is_named or are_probabilities(values):
        return True
    width = values.shape[1]
    is_embedding = width % 64 == 0 or np.allclose(np.linalg.norm(values, axis=1), 1, atol=1e-3)
    return not is_embedding and all(values.shape != each.shape for each in batch.inputs.values())


def _is_within_0_and_1(values: Array) -> bool:
    return bool(((values >= 0) & (values <= 1)).all())
