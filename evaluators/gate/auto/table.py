"""An output seen as rows of channels, and read in blocks so that it is never copied whole."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from routetune.evaluators.model.tensors import Array

_BLOCK_VALUES = 1 << 16
# Several numbers are kept for each channel. The largest vocabularies are a quarter of this.
_MOST_CHANNELS = 1 << 20


def channel_axes(shape: tuple[int, ...]) -> list[int | None]:
    """The axes that channels may lie along, the usual one first. None stands for one channel."""
    fitting = [axis for axis, size in enumerate(shape) if 1 < size <= _MOST_CHANNELS]
    inner = [axis for axis in fitting if axis > 0]
    if not inner:
        is_column = len(shape) > 1 and math.prod(shape[1:]) == 1
        return [fitting[0]] if fitting and not is_column else [None]
    first = fitting[0] if len(shape) == 2 else inner[0]
    axes = [first, inner[-1]] if len(shape) > 3 and first == 1 else [inner[-1], first]
    return list(dict.fromkeys(axes))


@dataclass(frozen=True)
class Block:
    """Consecutive rows of a table, in float64. The values that do not count are zero."""

    start: int
    values: Array
    counted: Array | None
    """None if all count."""

    def counts(self, axis: int) -> Array:
        """How many values count in each channel (axis 0) or each row (axis 1)."""
        if self.counted is None:
            return np.array(self.values.shape[axis])
        counts: Array = self.counted.sum(axis)
        return counts

    def minus(self, offsets: Array | float) -> Array:
        """The values less the offsets, where they count."""
        shifted: Array = self.values - offsets
        return shifted if self.counted is None else shifted * self.counted

    def row_means(self) -> Array:
        """The mean of each row, as a column."""
        means: Array = self.values.sum(1) / np.maximum(self.counts(1), 1)
        return means[:, None]


@dataclass(frozen=True)
class Table:
    """How to read the arrays of one output."""

    shape: tuple[int, ...]
    axis: int | None
    """The one that the channels lie along."""
    counted: Array | None = None
    """Which values count. None if all do."""
    unit: float = 1.0
    """What values are divided by, so that squares of float64 neither overflow nor vanish."""

    @property
    def channels(self) -> int:
        """How many values a row has."""
        return 1 if self.axis is None else self.shape[self.axis]

    @property
    def rows(self) -> int:
        """How many values a channel has."""
        return math.prod(self.shape) // self.channels

    def blocks(self, array: Array) -> Iterator[Block]:
        """Every row of an array of this shape, in order."""
        after = 1 if self.axis is None else math.prod(self.shape[self.axis + 1 :])
        cube = array.reshape(-1, self.channels, after)
        counted = None if self.counted is None else self.counted.reshape(cube.shape)
        rows = max(1, _BLOCK_VALUES // self.channels)
        planes = max(1, rows // after)
        for plane in range(0, len(cube), planes):
            for column in range(0, after, rows):
                part = np.s_[plane : plane + planes, :, column : column + rows]
                values = self._as_rows(cube[part]).astype(np.float64, order="C")
                if self.unit != 1.0:
                    values /= self.unit
                counts = None if counted is None else self._as_rows(counted[part])
                if counts is not None:
                    values[~counts] = 0
                yield Block(plane * after + column, values, counts)

    def index(self, row: int, channel: int) -> tuple[int, ...]:
        """Where a value of the table is in the output."""
        others = [size for axis, size in enumerate(self.shape) if axis != self.axis]
        index = [int(each) for each in np.unravel_index(row, others)] if others else []
        if self.axis is not None:
            index.insert(self.axis, channel)
        return tuple(index)

    def _as_rows(self, part: Array) -> Array:
        return part.transpose(0, 2, 1).reshape(-1, self.channels)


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
