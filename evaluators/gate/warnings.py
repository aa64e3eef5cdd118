"""Warns of outputs on which the gate proves little. It holds two samples at a time."""

from collections.abc import Iterator, Sequence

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
        checks = criteria.checks_of(name)
        if not any(np.isfinite(each).any() for each in _values(workload, indices, name)):
            warnings.append(
                f"The reference's output '{name}' is always empty or non-finite, so nothing "
                "was verified there. Give telling samples with --inputs."
            )
        elif not checks:
            continue
        elif checks[0].metric.name == AUTO and _is_zero(workload, indices, name, noise.get(name)):
            warnings.append(
                f"The reference's output '{name}' is zero up to rounding on every sample, so the "
                "gate only checks that it stays so."
            )
        elif all(_zeros_pass(checks, each) for each in _values(workload, indices, name)):
            advice = "" if checks[0].metric.name == AUTO else f", or use --metric {AUTO}"
            warnings.append(
                f"An all-zero '{name}' would pass {checks[0].metric.label} < "
                f"{checks[0].threshold:g}. Lower the threshold{advice}."
            )
        elif (movement := _movement(workload, indices, name)) is not None:
            warnings.append(
                f"The output '{name}' hardly moves across the samples (by {movement:.2%} at most), "
                "so an engine that ignores its inputs could pass. Give more varied samples with "
                "--inputs."
            )
    return warnings


def _values(workload: Workload, indices: Sequence[int], name: str) -> Iterator[Array]:
    return (workload.reference(index)[name] for index in indices)


def _is_zero(workload: Workload, indices: Sequence[int], name: str, noise: Array | None) -> bool:
    allowed = 0 if noise is None else noise.max()
    return all((np.abs(each) <= allowed).all() for each in _values(workload, indices, name))


def _zeros_pass(checks: Sequence[Check], reference: Array) -> bool:
    zeros = np.zeros_like(reference)
    return all(each.metric.loss(zeros, reference) < each.threshold for each in checks)


def _movement(workload: Workload, indices: Sequence[int], name: str) -> float | None:
    """How far the output gets from the first sample's, if that is hardly at all."""
    first_inputs, first = workload.inputs(indices[0]), workload.reference(indices[0])[name]
    if first.dtype.kind != "f":
        return None
    movement = None
    for index in indices[1:]:
        inputs, values = workload.inputs(index), workload.reference(index)[name]
        if values.shape != first.shape:
            continue
        if all(np.array_equal(inputs[each], first_inputs[each]) for each in inputs):
            continue
        movement = max(movement or 0.0, Metric(AUTO).loss(values, first))
        if movement >= _HARDLY_MOVES:
            return None
    return movement
