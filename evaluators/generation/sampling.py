"""Draws the next token at random."""

import math
from dataclasses import dataclass
from numbers import Integral, Real

import numpy as np

from routetune.evaluators.errors import ModelError
from routetune.evaluators.generation.request import Sampler
from routetune.evaluators.model.tensors import Array

# Most of the probability lies in so few tokens, which spares `top_p` sorting the vocabulary.
_LIKELY_TOKENS = 256


@dataclass(frozen=True)
class Sampling:
    """How tokens are drawn: by temperature, then among the `top_k`, then within `top_p`."""

    temperature: float = 0
    top_k: int | None = None
    top_p: float | None = None
    seed: int | None = None

    def __post_init__(self) -> None:
        if not (isinstance(self.temperature, Real) and 0 <= self.temperature < math.inf):
            raise ModelError(f"temperature cannot be {self.temperature!r}. Give 0 or more.")
        if self.top_p is not None and not (isinstance(self.top_p, Real) and 0 < self.top_p <= 1):
            raise ModelError(f"top_p cannot be {self.top_p!r}. Give more than 0, up to 1.")
        if self.top_k is not None:
            require_integer("top_k", self.top_k, least=1)
        if self.seed is not None:
            require_integer("seed", self.seed, least=0)

    def sampler(self) -> Sampler | None:
        """Return one for a single prompt, or None for the likeliest token.

        Each has its own random numbers, so that no answer depends on the rest of the batch.
        """
        if self.temperature == 0:
            return None
        generator = np.random.default_rng(self.seed)
        return lambda logits: self._draw(logits, generator.random())

    def _draw(self, logits: Array, uniform: float) -> int:
        with np.errstate(over="ignore"):
            weights = np.exp((logits.astype(np.float64) - logits.max()) / self.temperature)
        tokens = self._candidates(weights)
        running = np.cumsum(weights[tokens])
        return int(tokens[np.searchsorted(running[:-1], uniform * running[-1], side="right")])

    def _candidates(self, weights: Array) -> Array:
        tokens = _likeliest(weights, self.top_k) if self.top_k else np.arange(len(weights))
        if self.top_p is None:
            return tokens
        wanted = self.top_p * weights[tokens].sum()
        if not self.top_k:
            tokens = _likeliest(weights, _LIKELY_TOKENS)
            if weights[tokens].sum() < wanted:
                tokens = _likeliest(weights, len(weights))
        return tokens[: np.searchsorted(np.cumsum(weights[tokens]), wanted) + 1]


def require_integer(name: str, value: object, *, least: int) -> None:
    """Raise ModelError unless the argument is a whole number of at least this size."""
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < least:
        raise ModelError(f"{name} cannot be {value!r}. Give a whole number, {least} or more.")


def _likeliest(weights: Array, count: int) -> Array:
    """So many tokens, the likeliest first."""
    count = min(count, len(weights))
    tokens = np.argpartition(weights, -count)[-count:]
    return tokens[np.lexsort((tokens, -weights[tokens]))]
