"""Draws a token from logits. choice.cu computes the same on a GPU."""

import math
from typing import NamedTuple

import numpy as np

from routetune.evaluators.model.tensors import Array

UNIFORMS = 1 << 24
"""A random number is a whole count of one over this, which fp32 holds exactly."""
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
        return self._among_top_k(logits) if self.top_k < len(logits) else self._among_all(logits)

    def _among_top_k(self, logits: Array) -> int:
        tokens = _largest(logits, int(self.top_k))
        weights = self._weights(logits[tokens])
        if self.top_p < 1:
            falling = np.sort(weights)[::-1]
            running = np.add.accumulate(falling, dtype=np.float64)
            weights[weights < falling[running[:-1].searchsorted(self.top_p * running[-1])]] = 0
        return int(tokens[_place_at(weights, self.uniform)])

    def _among_all(self, logits: Array) -> int:
        """Draw again, among the likelier ones, for as long as those alone weigh `top_p`.

        Each round keeps all the tokens within it, so they keep their odds, and nothing is sorted.
        """
        weights, uniform = self._weights(logits), self.uniform
        place = _place_at(weights, uniform)
        if self.top_p < 1:
            within = self.top_p * float(weights.sum())
            while float(np.multiply(weights, logits > logits[place], out=weights).sum()) >= within:
                uniform = _following(uniform)
                place = _place_at(weights, uniform)
        return place

    def _weights(self, logits: Array) -> Array:
        exponents = logits - logits.max()
        with np.errstate(over="ignore"):
            exponents *= self.scale * math.log(2)
        exponents[exponents < _LEAST_EXPONENT] = -np.inf
        return np.asarray(np.exp(exponents, out=exponents))


def _following(uniform: float) -> float:
    """Another random number, by the mixing steps of MurmurHash3."""
    bits = int(uniform * UNIFORMS) + 0x9E3779B9
    bits = (bits ^ bits >> 16) * 0x85EBCA6B % 2**32
    bits = (bits ^ bits >> 13) * 0xC2B2AE35 % 2**32
    return (bits >> 8) / UNIFORMS


def _largest(values: Array, count: int) -> Array:
    """Their places, in order. The largest of so many groups rule most others out at once."""
    groups = 4 * max(count, _GROUP)
    rows = values[: len(values) // groups * groups].reshape(-1, groups)
    peaks = rows.max(0) if len(rows) else values.copy()
    peaks.partition(-count)
    (likely,) = (~(values < peaks[-count])).nonzero()
    own = values[likely]
    return np.asarray(likely[~(own < np.sort(own)[-count])])


def _place_at(weights: Array, share: float) -> int:
    """That of the weight at this share of their running sum. It is never one of zero."""
    start = 0
    if len(weights) > _GROUP:
        sums = np.add.reduceat(weights, np.arange(0, len(weights), _GROUP))
        group, share = _place_and_rest(sums, share)
        start = group * _GROUP
    return start + _place_and_rest(weights[start : start + _GROUP], share)[0]


def _place_and_rest(weights: Array, share: float) -> tuple[int, float]:
    """The rest is a share of that one weight."""
    running = np.add.accumulate(weights, dtype=np.float64)
    total = running.item(-1)
    wanted = min(share * total, math.nextafter(total, 0))
    place = int(running[:-1].searchsorted(wanted, "right"))
    return place, (wanted - (running.item(place - 1) if place else 0)) / np.float64(weights[place])
