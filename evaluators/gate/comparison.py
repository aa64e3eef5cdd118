"""Compares one sample's outputs with the reference's. Whatever it cannot compare does not pass."""

import math
from collections.abc import Sequence
from dataclasses import replace
from operator import attrgetter

import numpy as np

from routetune.evaluators.gate import masks
from routetune.evaluators.gate.accuracy import Accuracy
from routetune.evaluators.gate.auto import matching
from routetune.evaluators.gate.auto.hints import Hints
from routetune.evaluators.gate.auto.loss import judge
from routetune.evaluators.gate.criteria import Check, Criteria
from routetune.evaluators.gate.metrics import AUTO, MISMATCH
from routetune.evaluators.gate.places import Finding, first_of, two_values
from routetune.evaluators.model.specs import TensorSpec, show_shape
from routetune.evaluators.model.tensors import Array, Tensors

_NO_SCALE = ", as against an all-zero reference or with too few classes"


def compare(
    outputs: Tensors,
    reference: Tensors,
    specs: Sequence[TensorSpec],
    criteria: Criteria,
    hints: Hints | None = None,
) -> Accuracy:
    """Each check's loss on one sample, or the fault that no threshold excuses."""
    hints = hints or Hints()
    # A named metric compares values in place, so it pins every output that is ranked with it.
    pinned = {c.output for c in criteria.checks if c.metric.name not in (AUTO, MISMATCH)}
    matched = matching.match(outputs, reference, hints, reference.keys() - pinned)
    reference = matched.reference
    hints = replace(hints, gains=matched.gains)
    if problem := fault(outputs, reference, specs, criteria):
        return Accuracy({}, problem)
    losses: dict[str, float] = {}
    places: dict[str, str] = {}
    for spec in specs:
        checks = criteria.checks_of(spec.name)
        if not checks and not spec.dtype.startswith("float"):
            losses[spec.name] = 0.0
        for check in checks:
            pair = outputs[spec.name], reference[spec.name]
            if check.metric.name == AUTO:
                found = judge(*pair, hints, spec.name)
                found = max(found, matched.disorder.get(spec.name, found), key=attrgetter("loss"))
            else:
                found = Finding(check.metric.loss(*pair))
            if not math.isfinite(found.loss):
                problem = f"output '{spec.name}' has no finite {check.metric.label} loss"
                return Accuracy({}, problem + (f": {found.place}" if found.place else _NO_SCALE))
            losses[check.name] = found.loss
            if found.place:
                places[check.name] = found.place
    return Accuracy(losses, places=places)


def worst_of(judged: Sequence[tuple[Accuracy, str]]) -> Accuracy:
    """Each check's worst loss. With each accuracy come words that say where it was found."""
    losses: dict[str, float] = {}
    places: dict[str, str] = {}
    for accuracy, where in judged:
        if accuracy.fault:
            return Accuracy({}, f"{accuracy.fault}, {where}")
        for name, loss in accuracy.losses.items():
            if name not in losses or loss > losses[name]:
                losses[name] = loss
                if name in accuracy.places:
                    places[name] = f"{accuracy.places[name]}, {where}"
    return Accuracy(losses, places=places)


def fault(
    outputs: Tensors, reference: Tensors, specs: Sequence[TensorSpec], criteria: Criteria
) -> str | None:
    """What is wrong at any threshold: a name, a shape, a type, a NaN or an exact value."""
    if extra := sorted(outputs.keys() - reference.keys()):
        return f"output '{extra[0]}' is not in the reference"
    for spec in specs:
        checks = criteria.checks_of(spec.name)
        if problem := _mismatch(outputs.get(spec.name), reference[spec.name], spec, checks):
            return f"output '{spec.name}' {problem}"
    return None


def _mismatch(
    actual: Array | None, reference: Array, spec: TensorSpec, checks: Sequence[Check]
) -> str | None:
    if actual is None:
        return "is missing"
    if actual.shape != reference.shape:
        return f"has the shape {show_shape(actual.shape)}, not {show_shape(reference.shape)}"
    if actual.dtype != spec.dtype and spec.dtype != "str":
        return f"has the type {actual.dtype}, not {spec.dtype}"
    if actual.dtype.kind == "f":
        return _non_finite(actual, reference, checks)
    if checks or np.array_equal(actual, reference):
        return None
    wrong = np.asarray(actual != reference)
    place = two_values(actual, reference, first_of(wrong))
    return f"differs in {np.count_nonzero(wrong)} of {actual.size} exact values: {place}"


def _non_finite(actual: Array, reference: Array, checks: Sequence[Check]) -> str | None:
    if np.isfinite(actual).all() and np.isfinite(reference).all():
        return None
    agree = np.isfinite(actual) & np.isfinite(reference)
    agree |= (actual == reference) | (np.isnan(actual) & np.isnan(reference))
    if checks and all(each.metric.ignores_masks for each in checks):
        both_masked = masks.agreeing(actual, reference)
        if both_masked is not None:
            agree |= both_masked
    if agree.all():
        return None
    place = two_values(actual, reference, first_of(~agree))
    return f"has NaN or infinity out of step with the reference: {place}"
