"""Draws a token from logits. The sampling kernel computes the same on a GPU."""

from typing import NamedTuple

import numpy as np

from routetune.evaluators.model.tensors import Array

# Most of the probability lies in so few tokens, which spares `top_p` sorting the vocabulary.
_LIKELY_TOKENS = 256


class Draw(NamedTuple):
    """The numbers that decide one token. The host and a device both draw by them."""

    scale: float
    """A token's weight is 2 to the power of its logit times this."""
    top_k: float
    top_p: float
    uniform: float

    def token(self, logits: Array) -> int:
        """The token at `uniform` of the kept weights' running sum. Ties are all kept."""
        weights = np.exp2((logits.astype(np.float64) - logits.max()) * self.scale)
        if self.top_k < len(logits):
            weights[logits < np.partition(logits, -int(self.top_k))[-int(self.top_k)]] = 0
        if self.top_p < 1:
            weights[weights < _least_within(weights, self.top_p * weights.sum())] = 0
        running = np.cumsum(weights)
        return int(np.searchsorted(running[:-1], self.uniform * running[-1], side="right"))


DRAW_NUMBERS = len(Draw._fields)


def _least_within(weights: Array, wanted: float) -> float:
    """The least of the fewest weights that add up to `wanted`."""
    count = min(_LIKELY_TOKENS, len(weights))
    likely = np.partition(weights, -count)[-count:]
    falling = np.sort(likely if likely.sum() >= wanted else weights)[::-1]
    return float(falling[np.searchsorted(np.cumsum(falling)[:-1], wanted)])
