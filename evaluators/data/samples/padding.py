"""How much of each batch of sequences is padding."""

from collections.abc import Iterable, Sequence

import numpy as np

from routetune.evaluators.model.specs import TensorSpec
from routetune.evaluators.model.tensors import Array, Tensors


def shares(samples: Iterable[Tensors], specs: Sequence[TensorSpec]) -> list[float]:
    """For each sample, the share of zeros in its mask. Empty if no input is a mask in them all.

    A mask has only zeros and ones, and its rows begin with a one. Token types begin with a zero.
    """
    zeros: dict[str, list[float]] = {spec.name: [] for spec in specs}
    for inputs in samples:
        zeros = {name: found for name, found in zeros.items() if _is_mask(inputs[name])}
        if not zeros:
            return []
        for name, found in zeros.items():
            found.append(1 - float(inputs[name].mean()))
    return next(iter(zeros.values()), [])


def _is_mask(value: Array) -> bool:
    if value.ndim != 2 or not value.size or value.dtype.kind not in "biuf":
        return False
    is_binary = np.isin(value, (0, 1)).all()
    return bool(is_binary and value[:, 0].all())
