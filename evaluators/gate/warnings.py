"""Warns of outputs on which the gate proves little. It holds two samples at a time."""

from collections.abc import Iterator, Sequence
from functools import partial

import numpy as np

from routetune.evaluators.data.samples.workload import Workload
from routetune.evaluators.gate.auto.hints import Hints
from routetune.evaluators.gate.criteria import Check, Criteria
from routetune.evaluators.gate.metrics import AUTO, Metric
from routetune.evaluators.gate.scores.stored import outputs_read
from routetune.evaluators.model.tensors import Array

# Within a few default thresholds, the gate can hardly tell one sample's answer from another's.
_HARDLY_MOVES = 0.03


def weak_spots(workload: Workload, criteria: Criteria) -> list[str]:
    """A warning for each output that is always empty, may as well be zero, or hardly moves."""
    indices = [index for index, _ in workload.gated()]
    if not indices:
        return []
    noise = Hints.of(workload).noise
    criteria = criteria.beside(outputs_read(workload, criteria.score))
    warnings = []
    for name in (spec.name for spec in workload.info.outputs if spec.dtype != "str"):
        checks, values = criteria.checks_of(name), partial(_values, workload, indices, name)
        is_auto = any(check.metric.name == AUTO for check in checks[:1])
        rounding = noise[name].max() if name in noise else 0
        if not any(np.isfinite(each).any() for each in values()):
            warnings.append(
                f"The reference's output '{name}' is always empty or non-finite, so nothing "
                "was verified there. Give telling samples with --inputs."
            )
        elif is_auto and all((np.abs(each) <= rounding).all() for each in values()):
            warnings.append(
                f"The reference's output '{name}' is zero up to rounding on every sample, so the "
                "gate only checks that it stays so."
            )
        elif checks and all(_zeros_pass(c, each) for each in values() for c in checks):
            advice = "Lower the threshold" + ("" if is_auto else f", or use --metric {AUTO}")
            bound = f"{checks[0].metric.label} < {checks[0].threshold:g}"
            warnings.append(f"An all-zero '{name}' would pass {bound}. {advice}.")
        elif checks and (movement := _movement(workload, indices, name)) is not None:
            warnings.append(
                f"The output '{name}' hardly moves across the samples (by {movement:.2%} at most), "
                "so an engine that ignores its inputs could pass. Give more varied samples with "
                "--inputs."
            )
    return warnings


def _values(workload: Workload, indices: Sequence[int], name: str) -> Iterator[Array]:
    return (workload.reference(index)[name] for index in indices)


def _zeros_pass(check: Check, reference: Array) -> bool:
    return check.metric.loss(np.zeros_like(reference), reference) < check.threshold


def _movement(workload: Workload, indices: Sequence[int], name: str) -> float | None:
    """How far the output gets from the first sample's, if that is hardly at all."""
    first_inputs, first = workload.inputs(indices[0]), workload.reference(indices[0])[name]
    if first.dtype.kind != "f":
        return None
    movement = None
    for index in indices[1:]:
        inputs, values = workload.inputs(index), workload.reference(index)[name]
        is_the_same = all(np.array_equal(inputs[each], first_inputs[each]) for each in inputs)
        if is_the_same or values.shape != first.shape:
            continue
        movement = max(movement or 0.0, Metric(AUTO).loss(values, first))
        if movement >= _HARDLY_MOVES:
            return None
    return movement
