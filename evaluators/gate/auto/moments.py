"""The size and spread of each channel of a reference."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from routetune.evaluators.gate.auto.table import Block
from routetune.evaluators.model.tensors import Array


class Moments(NamedTuple):
    """Each field has one number for each channel."""

    values: Array
    """How many of its values count."""
    nonzero: Array
    mean: Array
    variance: Array
    low: Array
    high: Array

    @classmethod
    def of(cls, blocks: Iterable[Block], channels: int) -> "Moments":
        """Gather them in one pass. `low` and `high` take in zero."""
        values, nonzero, sums, squares, low, high = np.zeros((6, channels))
        pivot = np.zeros(channels)  # Squares about it keep their digits under a large offset.
        for number, block in enumerate(blocks):
            if number == 0:
                pivot = block.values[0].copy()
            shifted = block.minus(pivot)
            values += block.counts(0)
            nonzero += np.count_nonzero(block.values, axis=0)
            sums += shifted.sum(0)
            squares += np.einsum("ij,ij->j", shifted, shifted)
            np.minimum(low, block.values.min(0), out=low)
            np.maximum(high, block.values.max(0), out=high)
        mean = sums / np.maximum(values, 1)
        variance = np.maximum(squares / np.maximum(values, 1) - mean**2, 0)
        return cls(values, nonzero, mean + pivot, variance, low, high)

    @property
    def size(self) -> Array:
        """The root mean square."""
        size: Array = np.sqrt(self.mean**2 + self.variance)
        return size

    @property
    def are_probabilities(self) -> Array:
        """Which channels stay between 0 and 1."""
        within: Array = (self.low >= 0) & (self.high <= 1.001) & (self.values > 0)
        return within

    def average(self, figures: Array) -> float:
        """The mean of a figure over the channels, by how many values each has."""
        return float(figures @ self.values / max(self.values.sum(), 1))

    def overall(self) -> tuple[float, float]:
        """The mean and the standard deviation of all values together."""
        mean = self.average(self.mean)
        return mean, self.average(self.variance + (self.mean - mean) ** 2) ** 0.5
