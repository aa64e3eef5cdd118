"""Makes a map of classes of any size from one image's logits, for users and for the gate alike."""

import numpy as np

from routetune.evaluators.model.tensors import Array

_VALUES_AT_ONCE = 1 << 21


def class_map(logits: Array, height: int, width: int) -> Array:
    """The best class at each pixel, once classes x rows x columns are resized bilinearly.

    That is how Transformers does it, but all the resized logits of a photo would take gigabytes.
    Between four points that agree on the best class no other can win, so only borders are resized.
    """
    best: Array = logits.argmax(axis=0).astype(np.min_scalar_type(len(logits) - 1))
    if best.shape == (height, width):
        return best
    above, below, down = _taps(logits.shape[1], height)
    left, right, across = _taps(logits.shape[2], width)
    found = np.empty((height, width), best.dtype)
    starts = np.flatnonzero(np.diff(above, prepend=-1))
    for start, end in zip(starts, [*starts[1:], height], strict=True):
        pair = [above[start], below[start]]
        corners = np.vstack([best[pair][:, left], best[pair][:, right]])
        found[start:end] = corners[0]
        border = np.flatnonzero((corners != corners[0]).any(axis=0))
        if not len(border):
            continue
        rows = logits[:, pair].astype(np.float32, copy=False)
        rivals = _rivals(rows)
        rows = rows[rivals]
        step = max(_VALUES_AT_ONCE // (len(rivals) * (end - start)), 1)
        for columns in (border[n : n + step] for n in range(0, len(border), step)):
            lines = _between(rows[..., left[columns]], rows[..., right[columns]], across[columns])
            values = _between(lines[:, 0].T, lines[:, 1].T, down[start:end, None, None])
            found[start:end, columns] = rivals[values.argmax(axis=2)]
    return found


def _rivals(rows: Array) -> Array:
    """The classes that may lead somewhere between two rows: those not below another all round."""
    low, high = np.minimum(rows[:, 0], rows[:, 1]), np.maximum(rows[:, 0], rows[:, 1])
    if rows.shape[2] > 1:
        low, high = np.minimum(low[:, :-1], low[:, 1:]), np.maximum(high[:, :-1], high[:, 1:])
    return np.flatnonzero(~(high < low.max(axis=0)).all(axis=1))


def _between(first: Array, second: Array, share: Array) -> Array:
    return np.asarray(first * (1 - share) + second * share)


def _taps(size: int, wanted: int) -> tuple[Array, Array, Array]:
    """For each new pixel, the old ones before and after its centre, and the share of the second."""
    centres = ((np.arange(wanted) + 0.5) * size / wanted - 0.5).clip(0, size - 1)
    before = centres.astype(np.intp)
    return before, np.minimum(before + 1, size - 1), (centres - before).astype(np.float32)
