"""Draws the next token at random."""

import math
from dataclasses import dataclass
from functools import cached_property
from numbers import Integral, Real

import numpy as np

from routetune.evaluators.errors import ModelError
from routetune.evaluators.kernels.draw import UNIFORMS, Draw
from routetune.evaluators.model.tensors import Array

# A device computes in fp32. These keep a scale finite and above zero there.
_LEAST_SCALE, _LARGEST_SCALE = 1e-30, 1e30
_AT_ONCE = 64


@dataclass(frozen=True)
class Sampling:
    """How tokens are drawn: by temperature, then among the `top_k`, then within `top_p`."""

    temperature: float = 0
    top_k: int | None = None
    top_p: float | None = None
    seed: int | None = None
    repetition_penalty: float | None = None
    """Divides the logit of each token in the prompt or the answer. None is the model's own."""
    presence_penalty: float = 0
    """Is taken off the logit of each token that the answer has."""
    frequency_penalty: float = 0
    """The same, for each time that it has it."""

    def __post_init__(self) -> None:
        for name in ("presence_penalty", "frequency_penalty"):
            if not (isinstance(value := getattr(self, name), Real) and abs(float(value)) <= 2):
                raise ModelError(f"{name} cannot be {value!r}. Give from -2 to 2.")
        factor = self.repetition_penalty
        if factor is not None and not (isinstance(factor, Real) and 0.01 <= factor <= 100):
            raise ModelError(f"repetition_penalty cannot be {factor!r}. Give from 0.01 to 100.")
        if not (isinstance(self.temperature, Real) and 0 <= self.temperature < math.inf):
            raise ModelError(f"temperature cannot be {self.temperature!r}. Give 0 or more.")
        if self.top_p is not None and not (isinstance(self.top_p, Real) and 0 < self.top_p <= 1):
            raise ModelError(f"top_p cannot be {self.top_p!r}. Give more than 0, up to 1.")
        if self.top_k is not None:
            require_integer("top_k", self.top_k, least=1)
        if self.seed is not None:
            require_integer("seed", self.seed, least=0)

    def sampler(self) -> "Drawer | None":
        """Return one for a single prompt, or None for the likeliest token."""
        return Drawer(self) if self.temperature else None

    def generator(self) -> np.random.Generator:
        """Without a seed, the prompts of a call share one, since making it takes 30 µs."""
        return self._unseeded if self.seed is None else np.random.default_rng(self.seed)

    @cached_property
    def _unseeded(self) -> np.random.Generator:
        return np.random.default_rng()


class Drawer:
    """A sampler with its own random numbers, so that no answer depends on the rest of the batch."""

    def __init__(self, sampling: Sampling) -> None:
        scale = min(max(math.log2(math.e) / sampling.temperature, _LEAST_SCALE), _LARGEST_SCALE)
        top_k = min(sampling.top_k or _LARGEST_SCALE, _LARGEST_SCALE)
        self._settings = scale, top_k, max(sampling.top_p or 1, _LEAST_SCALE)
        self._generator = sampling.generator()
        self._uniforms: list[float] = []
        """The next comes last. NumPy makes many in the time of one."""

    def __call__(self, logits: Array) -> int:
        return self.next_draw().token(logits)

    def next_draw(self) -> Draw:
        """Use up one random number."""
        if not self._uniforms:
            drawn = np.floor(self._generator.random(_AT_ONCE) * UNIFORMS) / UNIFORMS
            self._uniforms = drawn[::-1].tolist()
        return Draw(*self._settings, self._uniforms.pop())


def require_integer(name: str, value: object, *, least: int) -> None:
    """Raise ModelError unless the argument is a whole number of at least this size."""
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < least:
        raise ModelError(f"{name} cannot be {value!r}. Give a whole number, {least} or more.")
