"""Draws a token from logits. The sampling kernel computes the same on a GPU."""

import math
from typing import NamedTuple

import numpy as np

from routetune.evaluators.model.tensors import Array

# A running sum costs ten times a plain one, so it is taken over groups of tokens, and then in one.
_GROUP = 256
# Lower weights are next to nothing, and slow to compute.
_LEAST_EXPONENT = -80


class Draw(NamedTuple):
    """The numbers that decide one token. The host and a device both draw by them."""

    scale: float
    """A token's weight is 2 to the power of its logit times this."""
    top_k: float
    top_p: float
    uniform: float

    def token(self, logits: Array) -> int:
        """The token at `uniform` of the kept weights' running sum. Ties are all kept."""
        logits = logits.astype(np.float32, copy=False)
        tokens = _largest(logits, int(self.top_k)) if self.top_k < len(logits) else None
        weights = self._weights(logits if tokens is None else logits[tokens])
        if self.top_p < 1:
            kept = _within(weights, self.top_p)
            tokens, weights = kept if tokens is None else tokens[kept], weights[kept]
        place = _place_at(weights, self.uniform)
        return place if tokens is None else int(tokens[place])

    def _weights(self, logits: Array) -> Array:
        exponents = logits - logits.max()
        with np.errstate(over="ignore"):
            exponents *= self.scale * math.log(2)
        exponents[exponents < _LEAST_EXPONENT] = -np.inf
        return np.asarray(np.exp(exponents, out=exponents))


DRAW_NUMBERS = len(Draw._fields)


def _largest(values: Array, count: int) -> Array:
    """Their places, in order. The largest of so many groups rule most others out at once."""
    groups = 2 * max(count, _GROUP)
    rows = values[: len(values) // groups * groups].reshape(-1, groups)
    peaks = rows.max(0) if len(rows) else values
    likely = np.flatnonzero(~(values < np.partition(peaks, -count)[-count]))
    return np.compress(~(values[likely] < np.partition(values[likely], -count)[-count]), likely)


def _within(weights: Array, share: float) -> Array:
    """The places of the fewest weights that add up to this share, in order."""
    total = float(weights.sum())
    # The weights below this cannot add up to the rest.
    likely = np.flatnonzero(~(weights < (1 - share) * total / len(weights)))
    falling = np.sort(weights[likely])[::-1]
    return np.compress(~(weights[likely] < falling[_place_of(falling, share * total)]), likely)


def _place_of(falling: Array, wanted: float) -> int:
    return int(np.searchsorted(np.cumsum(falling[:-1], dtype=np.float64), wanted))


def _place_at(weights: Array, share: float) -> int:
    """That of the weight at this share of their running sum. It is never one of zero."""
    start = 0
    for size in (_GROUP, 1) if len(weights) > _GROUP else (1,):
        sums = np.add.reduceat(weights, np.arange(0, len(weights), size))
        running = np.cumsum(sums, dtype=np.float64)
        wanted = min(share * running[-1], np.nextafter(running[-1], 0))
        place = int(np.searchsorted(running[:-1], wanted, side="right"))
        share = (wanted - (running[place - 1] if place else 0)) / sums[place]
        start += place * size
        weights = weights[place * size : (place + 1) * size]
    return start
