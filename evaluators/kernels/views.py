"""A tensor as strides over a buffer, so that a kernel reads it where it lies."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

FP16, FP8, INT8 = "float16", "float8_e4m3fn", "int8"
ITEM_BYTES = {FP16: 2, FP8: 1, INT8: 1, "int32": 4, "float32": 4, "bool": 1, "uint8": 1, "int64": 8}
WORD_BYTES = 16
"""The widest access. The libraries, and our kernels, want each row to start at a multiple."""


@dataclass(frozen=True)
class View:
    """Strides and the offset count elements."""

    buffer: str
    dtype: str
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    offset: int = 0

    @classmethod
    def dense(cls, buffer: str, dtype: str, shape: Sequence[int]) -> Self:
        """The whole of a buffer."""
        return cls(buffer, dtype, tuple(shape), _dense_strides(shape, 1))

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def offset_bytes(self) -> int:
        return self.offset and self.offset * ITEM_BYTES[self.dtype]

    @property
    def is_dense(self) -> bool:
        wanted = zip(self.shape, self.strides, _dense_strides(self.shape, 1), strict=True)
        return all(size == 1 or stride == dense for size, stride, dense in wanted)

    @property
    def has_whole_words(self) -> bool:
        """Whether its rows are contiguous, and each starts and ends at a word."""
        outer = (s for size, s in zip(self.shape[:-1], self.strides, strict=False) if size > 1)
        common = math.gcd(self.offset, self.shape[-1], *outer)
        return self.strides[-1] == 1 and common * ITEM_BYTES[self.dtype] % WORD_BYTES == 0

    def transposed(self, *perm: int) -> Self:
        shape, strides = (tuple(each[axis] for axis in perm) for each in (self.shape, self.strides))
        return replace(self, shape=shape, strides=strides)

    def narrowed(self, axis: int, start: int, size: int, step: int = 1) -> Self:
        """A slice of one axis."""
        shape, strides = list(self.shape), list(self.strides)
        shape[axis], strides[axis] = size, step * strides[axis]
        offset = self.offset + start * self.strides[axis]
        return replace(self, shape=tuple(shape), strides=tuple(strides), offset=offset)

    def broadcast(self, shape: Sequence[int]) -> Self:
        """Repeated to a shape that it broadcasts to."""
        own = (0 if size == 1 else s for size, s in zip(self.shape, self.strides, strict=True))
        strides = (*[0] * (len(shape) - len(self.shape)), *own)
        return replace(self, shape=tuple(shape), strides=strides)

    def reshaped(self, shape: Sequence[int]) -> Self | None:
        """None if that needs a copy."""
        strides: list[int] = []
        waiting = list(shape)
        for size, stride in self.runs:
            taken: list[int] = []
            while math.prod(taken) < size:
                taken.append(waiting.pop(0))
            if math.prod(taken) != size:
                return None
            strides += _dense_strides(taken, stride)
        return replace(self, shape=tuple(shape), strides=(*strides, *[1] * len(waiting)))

    @property
    def runs(self) -> list[tuple[int, int]]:
        """Its sizes and strides, with the axes joined that follow each other in memory."""
        runs: list[tuple[int, int]] = []
        for size, stride in zip(self.shape, self.strides, strict=True):
            if size > 1:
                joins = bool(runs) and runs[-1][1] == size * stride
                runs.append((size * runs.pop()[0] if joins else size, stride))
        return runs


def _dense_strides(shape: Sequence[int], last: int) -> tuple[int, ...]:
    return tuple(last * math.prod(shape[axis + 1 :]) for axis in range(len(shape)))
