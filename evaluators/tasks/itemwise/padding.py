"""Finds out whether padding changes a text's answer, as where a convolution ignores the mask."""

from collections.abc import Callable

import numpy as np

from routetune.evaluators.data.raw.processor import TextSteps
from routetune.evaluators.data.raw.tokenizing import IDS, MASKS
from routetune.evaluators.data.samples.workload import Workload
from routetune.evaluators.model.tensors import Array, Tensors

_PADDING = 5
_TOLERANCE = 1e-3
"""Of an output's largest value. Other kernels for another length stay far below it, in fp32."""


def is_read(workload: Workload, steps: TextSteps, run: Callable[[Tensors], Tensors]) -> bool:
    """Run the first sample's start with padding and without, and compare what is not padding."""
    profile, sample = workload.info.profile, workload.inputs(0)
    mask = next((name for name in MASKS if name in sample), None)
    if mask is None:
        return True
    real = np.flatnonzero(sample[mask][0])
    added = min(_PADDING, profile.max[IDS][1] - max(1, profile.min[IDS][1]))
    if not added or not real.size:  # With one length, the model's own answer is the padded one.
        return False
    length = min(max(len(real), profile.min[IDS][1]), profile.max[IDS][1] - added)
    rows, names = (
        profile.min[IDS][0],
        [n for n, v in sample.items() if v.shape == sample[IDS].shape],
    )
    plain = {n: np.tile(np.resize(sample[n][0, real], length), (max(1, rows), 1)) for n in names}
    sides = (added, 0) if steps.pads_left else (0, added)
    padded = {
        name: np.pad(value, ((0, 0), sides), constant_values=steps.pad_id * (name == IDS))
        for name, value in plain.items()
    }
    expected, found = run(sample | plain), run(sample | padded)
    return not all(_is_kept(expected[name], found[name], sides[0]) for name in expected)


def _is_kept(plain: Array, padded: Array, start: int) -> bool:
    axes = zip(plain.shape, padded.shape, strict=True)
    own = padded[tuple(slice(None) if a == b else slice(start, start + a) for a, b in axes)]
    size = float(np.abs(plain.astype(np.float64)).max(initial=0))
    return own.shape == plain.shape and np.allclose(own, plain, rtol=0, atol=_TOLERANCE * size)
