"""The checks that stay under a score: names, shapes, types and finiteness."""

import math

import numpy as np

from routetune.evaluators.gate.accuracy import Fault
from routetune.evaluators.gate.comparison import fault
from routetune.evaluators.gate.criteria import Check, Criteria
from routetune.evaluators.gate.metrics import AUTO, MISMATCH, Metric
from routetune.evaluators.gate.scores.speech import error_rate
from routetune.evaluators.model.specs import ModelInfo, TensorSpec
from routetune.evaluators.model.tensors import Tensors
from routetune.evaluators.tasks.base import Case


def require_alike(case: Case, info: ModelInfo, *, counts_may_differ: bool) -> None:
    """Raise a Fault unless the outputs have the reference's form."""
    expected = dict(case.expected)
    for spec in info.outputs if counts_may_differ else ():
        if spec.name in case.found and _only_counts_differ(case, spec, info):
            expected[spec.name] = np.zeros_like(case.found[spec.name])  # It need only be finite.
    any_values = tuple(Check(spec.name, spec.name, Metric(AUTO), math.inf) for spec in info.outputs)
    if problem := fault(case.found, expected, info.outputs, Criteria(any_values)):
        raise Fault(f"{problem}, on {case.label}")


def require_usable(outputs: Tensors, label: str) -> None:
    """The same for outputs that have no stored reference. A logit may be -inf."""
    for name, value in outputs.items():
        if value.dtype.kind == "f" and not (value < np.inf).all():
            raise Fault(f"output '{name}' has NaN or infinity, on {label}")


def distances(outputs: Tensors, reference: Tensors) -> dict[str, float]:
    """Each comparable output's losses, under keys such as `rel on 'logits'`.

    Floats get two. `rel` is blind to small channels, and `auto` is large for any 8-bit engine.
    """
    losses = {}
    for name, value in outputs.items():
        if value.shape != reference[name].shape:
            continue
        if value.dtype.kind == "U":
            losses["wer"] = error_rate(value, reference[name])
            continue
        for metric in ("rel", AUTO) if value.dtype.kind == "f" else (MISMATCH,):
            loss = float(Metric(metric).loss(value, reference[name]))
            if math.isfinite(loss):
                losses[f"{metric} on '{name}'"] = loss
    return losses


def _only_counts_differ(case: Case, spec: TensorSpec, info: ModelInfo) -> bool:
    """Whether they differ only along open axes that no input's size settles."""
    actual, expected = case.found[spec.name], case.expected[spec.name]
    settled = {dim for each in info.inputs for dim in each.dims or () if isinstance(dim, str)}
    dims = spec.dims if spec.dims and len(spec.dims) == expected.ndim else (None,) * expected.ndim
    is_resized = actual.shape != expected.shape and actual.ndim == expected.ndim
    return is_resized and all(
        own == size or not (isinstance(dim, int) or dim in settled)
        for own, size, dim in zip(actual.shape, expected.shape, dims, strict=True)
    )
