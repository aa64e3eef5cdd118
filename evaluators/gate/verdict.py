"""The accuracy check. It fails closed: whatever it cannot compare does not pass."""

import math
from collections.abc import Callable, Sequence

import numpy as np

from routetune.evaluators.gate.accuracy import Accuracy
from routetune.evaluators.gate.criteria import Check, Criteria
from routetune.evaluators.model.specs import TensorSpec, show_shape
from routetune.evaluators.model.tensors import Array, Tensors
from routetune.evaluators.samples.workload import Sample, Workload

Run = Callable[[Tensors, int], Tensors]
"""Takes inputs, and the number of the profile to run them in."""


class _Incomparable(Exception):
    """An output that is wrong at any threshold."""


def check(run: Run, workload: Workload, criteria: Criteria, *, calibrated: bool) -> Accuracy:
    """Compare every output on every sample, and keep each check's worst loss."""
    chains: list[list[tuple[int, Sample]]] = []
    for index, sample in workload.gated(calibrated=calibrated):
        chains += [] if sample.follows else [[]]
        chains[-1].append((index, sample))
    losses: dict[str, float] = {}
    for chain in chains:
        for profile in chain[0][1].profiles:
            accuracy = _check_chain(run, chain, profile, workload, criteria)
            if accuracy.fault:
                return Accuracy({}, f"{accuracy.fault}, on {chain[0][1].label}")
            losses = {n: max(loss, losses.get(n, 0)) for n, loss in accuracy.losses.items()}
    return Accuracy(losses, None if losses else "no output was compared")


def _check_chain(
    run: Run, chain: list[tuple[int, Sample]], profile: int, workload: Workload, criteria: Criteria
) -> Accuracy:
    """A decoder's later steps get the engine's own cache. Their logits are judged together."""
    (first, _), *later = chain
    specs, decoder = workload.info.outputs, workload.info.decoder
    steps = [(run(workload.inputs(first), profile), workload.reference(first))]
    if decoder is None or not later:
        return compare(*steps[0], specs, criteria)
    for index, sample in later:
        if (accuracy := compare(*steps[-1], specs, Criteria(()))).fault:
            return accuracy
        cache = {past: steps[-1][0][present] for past, present in decoder.cache.items()}
        outputs = run(workload.inputs(index) | cache, sample.profiles[0])
        steps.append((outputs, workload.reference(index)))
    if (accuracy := compare(*steps[-1], specs, Criteria(()))).fault:
        return accuracy
    outputs, reference = (
        side[-1] | {decoder.logits: np.concatenate([each[decoder.logits] for each in side], axis=1)}
        for side in zip(*steps, strict=True)
    )
    return compare(outputs, reference, specs, criteria)


def compare(
    outputs: Tensors, reference: Tensors, specs: Sequence[TensorSpec], criteria: Criteria
) -> Accuracy:
    if extra := sorted(outputs.keys() - reference.keys()):
        return Accuracy({}, f"output '{extra[0]}' is not in the reference")
    losses: dict[str, float] = {}
    for spec in specs:
        checks = [each for each in criteria.checks if each.output == spec.name]
        try:
            actual = _comparable(outputs.get(spec.name), reference[spec.name], spec, bool(checks))
            found = {each.name: _loss(each, actual, reference[spec.name]) for each in checks}
        except _Incomparable as problem:
            return Accuracy({}, f"output '{spec.name}' {problem}")
        losses |= found or ({} if actual.dtype.kind == "f" else {spec.name: 0.0})
    return Accuracy(losses)


def _comparable(actual: Array | None, reference: Array, spec: TensorSpec, lenient: bool) -> Array:
    if actual is None:
        raise _Incomparable("is missing")
    if actual.shape != reference.shape:
        raise _Incomparable(
            f"has the shape {show_shape(actual.shape)}, not {show_shape(reference.shape)}"
        )
    if actual.dtype != spec.dtype:
        raise _Incomparable(f"has the type {actual.dtype}, not {spec.dtype}")
    if actual.dtype.kind != "f":
        if not lenient and (wrong := np.count_nonzero(actual != reference)):
            raise _Incomparable(f"differs in {wrong} of {actual.size} exact values")
    elif not (np.isfinite(actual).all() and np.isfinite(reference).all()):
        odd = ~(np.isfinite(actual) & np.isfinite(reference))
        if not np.array_equal(actual[odd], reference[odd], equal_nan=True):
            raise _Incomparable("has NaN or infinity out of step with the reference")
    return actual


def _loss(check: Check, actual: Array, reference: Array) -> float:
    loss = check.metric.loss(actual, reference)
    if not math.isfinite(loss):
        raise _Incomparable(
            f"has no finite {check.metric.label} loss, as against an all-zero reference or with "
            "too few classes"
        )
    return loss


def weak_spots(workload: Workload, criteria: Criteria) -> list[str]:
    """Warn of outputs on which this gate proves little or nothing."""
    warnings = []
    references = [workload.reference(index) for index, _ in workload.gated()]
    for spec in workload.info.outputs:
        values = [reference[spec.name] for reference in references]
        checks = [each for each in criteria.checks if each.output == spec.name]
        if not any(np.isfinite(value).any() for value in values):
            warnings.append(
                f"The reference's output '{spec.name}' is always empty or non-finite, so nothing "
                "was verified there. Give telling samples with --inputs."
            )
        elif checks and all(
            each.metric.loss(np.zeros_like(value), value) < each.threshold
            for each in checks
            for value in values
        ):
            warnings.append(
                f"An all-zero '{spec.name}' would pass {checks[0].metric.label} < "
                f"{checks[0].threshold:g}. Lower the threshold, or use --metric rel."
            )
    return warnings
