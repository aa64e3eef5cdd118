"""The accuracy check. It fails closed: whatever it cannot compare does not pass."""

import math
from collections.abc import Callable

import numpy as np

from routetune.evaluators.metrics import Metric
from routetune.evaluators.model.samples import Array, Tensors
from routetune.evaluators.model.specs import TensorSpec, show_shape
from routetune.evaluators.model.workload import Workload
from routetune.evaluators.results import Accuracy


class _Incomparable(Exception):
    """An output that is wrong at any threshold."""


def check(
    run: Callable[[Tensors], Tensors], workload: Workload, metric: Metric, *, calibrated: bool
) -> Accuracy:
    """Compare every output on every sample, and keep each output's worst loss."""
    losses: dict[str, float] = {}
    for index, sample in workload.gated(calibrated=calibrated):
        accuracy = compare(run(workload.inputs(index)), workload.reference(index), workload, metric)
        if accuracy.fault:
            return Accuracy({}, f"{accuracy.fault}, on {sample.label}")
        losses = {name: max(loss, losses.get(name, 0)) for name, loss in accuracy.losses.items()}
    return Accuracy(losses, None if losses else "no output was compared")


def compare(outputs: Tensors, reference: Tensors, workload: Workload, metric: Metric) -> Accuracy:
    if extra := sorted(outputs.keys() - reference.keys()):
        return Accuracy({}, f"output '{extra[0]}' is not in the reference")
    losses = {}
    for spec in workload.info.outputs:
        try:
            losses[spec.name] = _loss(outputs.get(spec.name), reference[spec.name], spec, metric)
        except _Incomparable as problem:
            return Accuracy({}, f"output '{spec.name}' {problem}")
    return Accuracy(losses)


def _loss(actual: Array | None, reference: Array, spec: TensorSpec, metric: Metric) -> float:
    if actual is None:
        raise _Incomparable("is missing")
    if actual.shape != reference.shape:
        raise _Incomparable(
            f"has the shape {show_shape(actual.shape)}, not {show_shape(reference.shape)}"
        )
    if actual.dtype != spec.dtype:
        raise _Incomparable(f"has the type {actual.dtype}, not {spec.dtype}")
    if actual.dtype.kind != "f":
        if wrong := np.count_nonzero(actual != reference):
            raise _Incomparable(f"differs in {wrong} of {actual.size} exact values")
        return 0.0
    actual, reference = actual.reshape(-1), reference.reshape(-1)
    if not (np.isfinite(actual).all() and np.isfinite(reference).all()):
        odd = ~(np.isfinite(actual) & np.isfinite(reference))
        if not np.array_equal(actual[odd], reference[odd], equal_nan=True):
            raise _Incomparable("has NaN or infinity out of step with the reference")
        actual, reference = actual[~odd], reference[~odd]
    loss = metric.loss(actual, reference)
    if not math.isfinite(loss):
        raise _Incomparable(
            f"has an unbounded {metric.name} loss, as against an all-zero reference"
        )
    return loss


def blind_spots(workload: Workload, metric: Metric, threshold: float) -> list[str]:
    """Warn of outputs on which this gate proves little or nothing."""
    warnings = []
    references = [workload.reference(index) for index, _ in workload.gated()]
    for spec in workload.info.outputs:
        values = [reference[spec.name].reshape(-1) for reference in references]
        if not any(np.isfinite(value).any() for value in values):
            warnings.append(
                f"The reference's output '{spec.name}' is always empty or non-finite, so nothing "
                "was verified there. Give telling samples with --inputs."
            )
        elif values[0].dtype.kind == "f" and all(
            metric.loss(np.zeros(finite.size, np.float16), finite) < threshold
            for finite in (value[np.isfinite(value)] for value in values)
        ):
            warnings.append(
                f"An all-zero '{spec.name}' would pass {metric.name} < {threshold:g}. "
                "Lower --threshold, or use --metric rel."
            )
    return warnings
