"""Finds out whether padding changes a text's answer, as where a convolution ignores the mask."""

from collections.abc import Callable

import numpy as np

from routetune.evaluators.data.raw.tokenizing import IDS, MASKS
from routetune.evaluators.data.samples.workload import Workload
from routetune.evaluators.model.tensors import Array, Tensors

_PADDING = 5
_TOLERANCE = 1e-3
"""Of an output's largest value. Other kernels for another length stay far below it, in fp32."""

Growth = dict[str, tuple[int, ...]]
"""For each output, how much each axis grows by."""


def is_read(workload: Workload, run: Callable[[Tensors], Tensors], pad_id: int, left: bool) -> bool:
    """Whether it does, with the tokenizer's own padding."""
    return _growth(workload, run, pad_id, left)[1] is None


def token_axes(workload: Workload, run: Callable[[Tensors], Tensors]) -> Growth:
    """The axes to cut each output along, if zeros after the tokens change nothing. Else empty."""
    added, growth = _growth(workload, run, pad_id=0, left=False)
    if not growth or any(set(each) - {0, added} for each in growth.values()):
        return {}
    return {name: tuple(np.flatnonzero(each).tolist()) for name, each in growth.items()}


def _growth(
    workload: Workload, run: Callable[[Tensors], Tensors], pad_id: int, left: bool
) -> tuple[int, Growth | None]:
    """Run the first sample's start with padding and without, and compare what is not padding.

    Return the tokens added, and what that did to the outputs' shapes. None if their values changed.
    """
    profile, sample = workload.info.profile, workload.inputs(0)
    mask = next((name for name in MASKS if name in sample), None)
    if mask is None:
        return 0, None
    real = np.flatnonzero(sample[mask][0])
    added = min(_PADDING, profile.max[IDS][1] - max(1, profile.min[IDS][1]))
    if not added or not real.size:  # With one length, the model's own answer is the padded one.
        return 0, {}
    length = min(max(len(real), profile.min[IDS][1]), profile.max[IDS][1] - added)
    rows = max(1, profile.min[IDS][0])
    names = [name for name, value in sample.items() if value.shape == sample[IDS].shape]
    plain = {name: np.tile(np.resize(sample[name][0, real], length), (rows, 1)) for name in names}
    sides = (added, 0) if left else (0, added)
    padded = {
        name: np.pad(value, ((0, 0), sides), constant_values=pad_id * (name == IDS))
        for name, value in plain.items()
    }
    expected, found = run(sample | plain), run(sample | padded)
    if not all(_is_kept(expected[name], found[name], sides[0]) for name in expected):
        return added, None
    return added, {n: tuple(np.subtract(found[n].shape, expected[n].shape)) for n in expected}


def _is_kept(plain: Array, padded: Array, start: int) -> bool:
    axes = zip(plain.shape, padded.shape, strict=False)
    own = padded[tuple(slice(None) if a == b else slice(start, start + a) for a, b in axes)]
    size = float(np.abs(plain.astype(np.float64)).max(initial=0))
    return own.shape == plain.shape and np.allclose(own, plain, rtol=0, atol=_TOLERANCE * size)
