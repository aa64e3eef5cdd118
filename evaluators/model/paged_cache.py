"""The inputs of an engine whose cache is a pool of pages. This loads no runtime.

Each past input is a pool of blocks, as [blocks, PAGE_TOKENS, depth]. A block holds one head of one
page, and the present output is the same memory. The model's other inputs are as it would get them
with a cache of its own.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from routetune.evaluators.model.static_cache import (
    LENGTH_AXIS,
    LOGITS_INDICES,
    InPlaceCache,
    is_past,
    present_of,
)
from routetune.evaluators.model.steps import IDS
from routetune.evaluators.model.tensors import Array, Tensors

PAGE_TOKENS = 16
READ_BLOCKS = "read_blocks"
"""[rows, heads, pages]: the blocks that attention reads, in the order of their tokens."""
WRITE_SLOTS = "write_slots"
"""[rows, heads, new tokens, 2]: the block that each new token goes to, and its place in that."""
MASK_COLUMNS = "mask_columns"
"""[rows, 1, 1, slots]: the mask's column for each slot that is read. One past the last hides it."""
OLD_TOKENS = "old_tokens"
"""Only its shape is read: the rows, and the length of the model's own past."""


def pages_for(tokens: int) -> int:
    """How many pages hold so many tokens."""
    return math.ceil(tokens / PAGE_TOKENS)


@dataclass(frozen=True)
class PagedCache(InPlaceCache):
    """How one engine holds its pages."""

    heads: int
    depths: Mapping[str, int]

    @classmethod
    def of(cls, inputs: Mapping[str, tuple[Sequence[Any], Any]]) -> Self | None:
        """Read an engine's inputs, each a shape and a type. None if it is of another kind."""
        if READ_BLOCKS not in inputs or OLD_TOKENS not in inputs:
            return None
        pasts = {name: each for name, each in inputs.items() if is_past(name)}
        return cls(
            {name: np.dtype(dtype) for name, (_, dtype) in pasts.items()},
            LOGITS_INDICES in inputs,
            inputs[READ_BLOCKS][0][1],
            {name: shape[-1] for name, (shape, _) in pasts.items()},
        )

    @property
    def page_bytes(self) -> int:
        """The size of one page, in all layers."""
        sizes = (self.depths[name] * dtype.itemsize for name, dtype in self.dtypes.items())
        return self.heads * PAGE_TOKENS * sum(sizes)

    def added_inputs(
        self, blocks: Array, cached: Sequence[int], first: Sequence[int], new: int, kept: range
    ) -> Tensors:
        """The inputs that the model itself does not have.

        Each row has so many tokens `cached`, which begin at its `first` column of the mask.
        `kept` are the new tokens to compute logits for.
        """
        own, old = np.array(cached)[:, None], max(cached)
        pages, places = np.divmod((own + np.arange(new))[:, None], PAGE_TOKENS)
        written = np.broadcast_arrays(np.take_along_axis(blocks, pages, 2), places)
        slots = np.arange(blocks.shape[2] * PAGE_TOKENS)
        columns = np.where(slots < own + new, np.array(first)[:, None] + slots, old + new)
        added = {
            READ_BLOCKS: blocks,
            WRITE_SLOTS: np.stack(written, -1),
            MASK_COLUMNS: columns[:, None, None],
            OLD_TOKENS: np.zeros((len(cached), old), np.uint8),
        }
        return added | ({LOGITS_INDICES: np.array(kept, np.int64)} if self.picks_logits else {})

    def inputs(self, given: Tensors) -> Tensors:
        rows, new = given[IDS].shape
        old = self._old(given)
        pages = pages_for(old + new)
        pools = {}
        for name, dtype in self.dtypes.items():
            pool = np.zeros((rows, self.heads, pages * PAGE_TOKENS, self.depths[name]), dtype)
            pool[:, :, :old] = given[name]
            pools[name] = pool.reshape(-1, PAGE_TOKENS, self.depths[name])
        blocks = np.arange(rows * self.heads * pages).reshape(rows, self.heads, pages)
        return given | pools | self.added_inputs(blocks, [old] * rows, [0] * rows, new, range(new))

    def outputs(self, computed: Tensors, given: Tensors) -> Tensors:
        rows, new = given[IDS].shape
        outputs = dict(computed)
        for name, depth in self.depths.items():
            whole = computed[present_of(name)].reshape(rows, self.heads, -1, depth)
            used = whole[:, :, : self._old(given) + new]
            outputs[present_of(name)] = used.astype(given[name].dtype, order="C")
        return outputs

    def _old(self, given: Tensors) -> int:
        return int(given[next(iter(self.dtypes))].shape[LENGTH_AXIS])
