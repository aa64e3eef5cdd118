"""What turns one kind of item into rows, and rows into a batch."""

from collections.abc import Sequence
from typing import Any, ClassVar

import numpy as np

from routetune.evaluators.model.specs import ModelInfo
from routetune.evaluators.model.tensors import Tensors
from routetune.evaluators.tasks.itemwise.request import Row


class Feed:
    """Its defaults suit rows whose `values` are arrays by input name, without a batch's axis."""

    chunk: ClassVar[int] = 8
    """How many items to prepare at a time, where their rows are to be padded or stacked."""
    pads: ClassVar[bool] = False
    """Whether its rows have tokens, along the axis after the batch's."""

    def __init__(self, info: ModelInfo) -> None:
        self.info = info

    def rows(self, items: Sequence[Any], start: int, **options: Any) -> list[Row]:
        """A row for each item, or a ModelError that names an index. The first has `start`."""
        raise NotImplementedError

    def shapes(self, row: Row) -> dict[str, tuple[int, ...]]:
        """Of each input, without a batch's axis, if this row is the longest."""
        return {name: value.shape for name, value in row.values.items()}

    def tensors(self, rows: Sequence[Row], tokens: int) -> dict[str, Any]:
        """The inputs of a batch. Rows that have tokens are padded to so many."""
        return {name: np.stack([row.values[name] for row in rows]) for name in rows[0].values}

    def can_pad(self, tokens: int, length: int) -> bool:
        """Whether a row of so many tokens has the same answer at this length."""
        return tokens == length

    def split(self, outputs: Tensors, rows: Sequence[Row], size: int) -> list[Tensors]:
        """Each row's part of the outputs of a batch, which was filled up to this size."""
        parts: list[Tensors] = [{} for _ in rows]
        for name, value in outputs.items():
            for part, own in zip(parts, value if value.shape[:1] == (size,) else (), strict=False):
                part[name] = own
        return parts


def row_of(values: Tensors, context: Any = None) -> Row:
    """A row of these arrays, which shares a batch only with rows of the same shapes."""
    kind = tuple(value.shape for value in values.values())
    size_bytes = sum(value.nbytes for value in values.values())
    return Row(values, kind, context=context, size_bytes=size_bytes)
