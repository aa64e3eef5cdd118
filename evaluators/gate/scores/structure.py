"""The checks that stay under a score: names, shapes, types and finiteness."""

import math

import numpy as np

from routetune.evaluators.gate import masks
from routetune.evaluators.gate.metrics import AUTO, Metric
from routetune.evaluators.gate.scores.speech import error_rate
from routetune.evaluators.model.specs import ModelInfo, TensorSpec, show_shape
from routetune.evaluators.model.tensors import Array, Tensors


class Fault(Exception):
    """Outputs that are wrong at any score."""


def require_alike(
    outputs: Tensors, reference: Tensors, info: ModelInfo, *, counts_may_differ: bool
) -> None:
    """Raise a Fault unless the outputs have the reference's form."""
    if extra := sorted(outputs.keys() - reference.keys()):
        raise Fault(f"output '{extra[0]}' is not in the reference")
    for spec in info.outputs:
        actual, expected = _typed(outputs, spec), reference[spec.name]
        if actual.dtype.kind == "U":
            continue
        if actual.shape == expected.shape:
            odd = ~(np.isfinite(actual) & np.isfinite(expected))
            if odd.any() and (masked := masks.agreeing(actual, expected)) is not None:
                odd &= ~masked
            is_in_step = np.array_equal(actual[odd], expected[odd], equal_nan=True)
        elif counts_may_differ and _only_counts_differ(actual, expected, spec, info):
            is_in_step = bool(np.isfinite(actual).all())
        else:
            raise Fault(
                f"output '{spec.name}' has the shape {show_shape(actual.shape)}, not "
                f"{show_shape(expected.shape)}"
            )
        if not is_in_step:
            raise Fault(f"output '{spec.name}' has NaN or infinity out of step with the reference")


def require_usable(outputs: Tensors, info: ModelInfo) -> None:
    """The same for outputs that have no stored reference. A logit may be -inf."""
    for spec in (spec for spec in info.outputs if spec.name in outputs):
        actual = _typed(outputs, spec)
        if actual.dtype.kind == "f" and not (actual < np.inf).all():
            raise Fault(f"output '{spec.name}' has NaN or infinity")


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
        for metric in ("rel", AUTO) if value.dtype.kind == "f" else ("mismatch",):
            loss = float(Metric(metric).loss(value, reference[name]))
            if math.isfinite(loss):
                losses[f"{metric} on '{name}'"] = loss
    return losses


def _typed(outputs: Tensors, spec: TensorSpec) -> Array:
    if spec.name not in outputs:
        raise Fault(f"output '{spec.name}' is missing")
    if outputs[spec.name].dtype != spec.dtype and spec.dtype != "str":
        raise Fault(
            f"output '{spec.name}' has the type {outputs[spec.name].dtype}, not {spec.dtype}"
        )
    return outputs[spec.name]


def _only_counts_differ(actual: Array, expected: Array, spec: TensorSpec, info: ModelInfo) -> bool:
    """Whether they differ only along open axes that no input's size settles."""
    settled = {dim for each in info.inputs for dim in each.dims or () if isinstance(dim, str)}
    dims = spec.dims if spec.dims and len(spec.dims) == expected.ndim else (None,) * expected.ndim
    return actual.ndim == expected.ndim and all(
        own == size or not (isinstance(dim, int) or dim in settled)
        for own, size, dim in zip(actual.shape, expected.shape, dims, strict=True)
    )
