"""Masked logits: scores to which a huge negative constant was added, to rule their class out."""

import numpy as np

from routetune.evaluators.model.tensors import Array

# BERT's -10000 is the smallest mask in use. Anything under this is as good as any other mask.
CEILING = -9000.0
# The other values of a masked output are at least this much smaller than its masks.
_LEAST_GAP = 20


def find(reference: Array) -> Array | None:
    """Where the reference is masked, or None if it is not. Minus infinity is a mask too."""
    if not reference.size or not np.fmin.reduce(reference, axis=None) < CEILING:
        return None
    masked: Array = reference < CEILING
    others = ~masked & np.isfinite(reference)
    if not others.any():
        return None
    largest = max(
        float(reference.max(where=others, initial=0)),
        -float(reference.min(where=others, initial=0)),
    )
    sizes = -np.unique(reference[masked]).astype(np.float64)
    sizes = sizes[sizes < 1e30]  # Beyond that lie only the types' own limits.
    if ((sizes > _LEAST_GAP * largest) & _is_round(sizes, 2 * largest)).all():
        return masked
    return None


def _is_round(sizes: Array, slack: float) -> Array:
    """A mask is a constant that someone typed, such as 1e9 or 2**32. A measurement is not."""
    decade = 10 ** np.floor(np.log10(sizes))
    to_decimal = np.abs(sizes - np.round(sizes / decade) * decade)
    to_binary = np.abs(sizes - 2 ** np.round(np.log2(sizes))) - 32  # fp16 ends at 2**16 - 32.
    is_round: Array = np.minimum(to_decimal, to_binary) <= slack + 1e-6 * sizes
    return is_round


def agreeing(actual: Array, reference: Array) -> Array | None:
    """Where both sides rule a class out, by whichever constant.

    A row with no class left does not count: its softmax is NaN with infinite masks alone.
    """
    masked = find(reference)
    if masked is None:
        return None
    both: Array = masked & (actual < CEILING) & ~masked.all(axis=-1, keepdims=True)
    return both
