"""Lays tensors out in one allocation on the device, and plans copies between caches."""

import math
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from routetune.evaluators.backends.resident import (
    ALIGNMENT_BYTES,
    DeviceTensor,
    Memory,
    StridedCopy,
)

Layout = Mapping[str, tuple[tuple[int, ...], Any]]
"""Each tensor's shape and type."""


class Arena:
    """An allocation that is used again for any tensors that fit in it."""

    def __init__(self, memory: Memory) -> None:
        self._memory = memory
        self._address = 0
        self._size_bytes = 0
        self._used_bytes = 0

    def place(self, layout: Layout) -> dict[str, DeviceTensor]:
        """Return these tensors, one after another. Those placed before are no longer valid."""
        tensors = {}
        end = 0
        for name, (shape, dtype) in layout.items():
            tensors[name] = DeviceTensor(end, shape, np.dtype(dtype))
            end += math.ceil(max(1, tensors[name].size_bytes) / ALIGNMENT_BYTES) * ALIGNMENT_BYTES
        if end > self._size_bytes:
            self.free()
            self._address = self._memory.allocate(end)
            self._size_bytes = end
        self._used_bytes = end
        return {
            name: DeviceTensor(self._address + each.address, each.shape, each.dtype)
            for name, each in tensors.items()
        }

    def zero(self) -> None:
        """Fill the tensors that were last placed with zeros."""
        self._memory.zero(DeviceTensor(self._address, (self._used_bytes,), np.dtype(np.uint8)))

    def free(self) -> None:
        """Give the allocation back."""
        if self._size_bytes:
            self._size_bytes = 0
            self._memory.free(self._address)


def row_of(cache: DeviceTensor, row: int) -> DeviceTensor:
    """One row of a batch, as a batch of its own."""
    row_bytes = cache.size_bytes // cache.shape[0]
    return DeviceTensor(cache.address + row * row_bytes, (1, *cache.shape[1:]), cache.dtype)


def copy_tokens(
    target: DeviceTensor, source: DeviceTensor, axis: int, start: int, count: int, place: int
) -> StridedCopy:
    """Plan the copy of so many tokens, from `start` in one cache to `place` in another."""
    token_bytes = math.prod(source.shape[axis + 1 :]) * source.dtype.itemsize
    return StridedCopy(
        target=target.address + place * token_bytes,
        target_stride=target.shape[axis] * token_bytes,
        source=source.address + start * token_bytes,
        source_stride=source.shape[axis] * token_bytes,
        size_bytes=count * token_bytes,
        count=math.prod(source.shape[:axis]),
    )


def merged(copies: Iterable[StridedCopy]) -> Iterator[StridedCopy]:
    """Join each copy that goes on where the last ended. All layers' caches usually become one."""
    last = None
    for copy in copies:
        if last and copy == _continuation(last, copy.count):
            last = replace(last, count=last.count + copy.count)
            continue
        if last:
            yield last
        last = copy
    if last:
        yield last


def _continuation(copy: StridedCopy, count: int) -> StridedCopy:
    return replace(
        copy,
        target=copy.target + copy.count * copy.target_stride,
        source=copy.source + copy.count * copy.source_stride,
        count=count,
    )
