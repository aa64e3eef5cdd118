"""An output seen as rows of channels, and read in blocks so that it is never copied whole."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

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
