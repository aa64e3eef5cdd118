"""Keeps what a score needs of each sample on disk, and hands back any choice of rows."""

import tempfile
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Self

import numpy as np

from routetune.evaluators.data.samples.workload import Workload
from routetune.evaluators.model.tensors import Array, Tensors


def count_rows(inputs: Tensors, outputs: Tensors) -> int:
    """A sample's batch size: the first axis of its largest input, if an output has that too."""
    largest = max(inputs.values(), key=lambda value: (value.ndim > 1, value.size))
    batch = largest.shape[:1]
    return batch[0] if batch and any(v.shape[:1] == batch for v in outputs.values()) else 1


def by_row(value: Array, rows: int) -> Array:
    """The tensor with a first axis of rows. One that has no such axis stands for every row."""
    return value if value.shape[:1] == (rows,) else np.broadcast_to(value, (rows, *value.shape))


@dataclass(frozen=True)
class Spool:
    """A file of arrays, a few for each sample."""

    path: Path
    offsets: dict[int, int] = field(default_factory=dict)
    """Where each sample's arrays begin, by its index in the workload."""

    def add(self, index: int, arrays: Sequence[Array]) -> None:
        """Append one sample's arrays."""
        with self.path.open("ab") as file:
            self.offsets[index] = file.tell()
            for array in arrays:
                np.save(file, array, allow_pickle=False)

    def get(self, index: int, number: int = 0) -> Array:
        """One of a sample's arrays."""
        with self.path.open("rb") as file:
            file.seek(self.offsets[index])
            for _ in range(number):
                np.lib.format.read_array(file)
            return np.lib.format.read_array(file)


@dataclass(frozen=True)
class Rows:
    """A choice of rows, with what was recorded for one engine or for the reference."""

    workload: Workload
    sizes: Mapping[int, int]
    """How many rows each scored sample has, by its index."""
    chosen: Mapping[int, range | list[int]]
    """The rows that count in each sample, in the samples' order."""
    truth: Spool
    recorded: Spool

    def __len__(self) -> int:
        return sum(map(len, self.chosen.values()))

    def records(self, number: int = 0) -> Iterator[Array]:
        """One of the recorded arrays, a sample at a time."""
        return (self.recorded.get(index, number)[rows] for index, rows in self.chosen.items())

    def truths(self) -> Iterator[Array]:
        """The right answers, a sample at a time."""
        return (self.truth.get(index)[rows] for index, rows in self.chosen.items())

    def inputs(self, name: str) -> Iterator[Array]:
        """One input, a sample at a time."""
        for index, rows in self.chosen.items():
            yield by_row(self.workload.inputs(index)[name], self.sizes[index])[rows]

    def only(self, indices: Iterable[int]) -> Self:
        """Those of the rows that are in these samples."""
        return replace(self, chosen={index: self.chosen[index] for index in sorted(indices)})

    def group(self, number: int, groups: int) -> Self:
        """One of so many equal groups, which take the rows in turn."""
        chosen = {}
        before = 0
        for index, rows in self.chosen.items():
            if own := rows[(number - before) % groups :: groups]:
                chosen[index] = own
            before += len(rows)
        return replace(self, chosen=chosen)


def joined(blocks: Iterable[Array]) -> Array | list[Array]:
    """The blocks' rows, mapped from disk: one array, or a list if they differ in shape."""
    shapes: list[tuple[int, ...]] = []
    with tempfile.TemporaryFile() as file:
        for block in blocks:
            if not shapes:
                dtype = block.dtype
            file.write(block.astype(dtype, copy=False).tobytes())
            shapes.append(block.shape)
        file.flush()
        flat = np.asarray(np.memmap(file, dtype, "c")) if file.tell() else np.empty(0, dtype)
    if len({shape[1:] for shape in shapes}) == 1:
        return flat.reshape(sum(shape[0] for shape in shapes), *shapes[0][1:])
    ends = np.cumsum([np.prod(shape) for shape in shapes])
    pieces = zip(np.split(flat, ends[:-1]), shapes, strict=True)
    return [row for piece, shape in pieces for row in piece.reshape(shape)]
