"""Packs the requests of a step into the inputs that kernels/paged/call.py describes."""

from collections.abc import Mapping, Sequence
from itertools import accumulate
from typing import NamedTuple

import numpy as np

from routetune.evaluators.backends.paged.pool import Pool
from routetune.evaluators.backends.steps.file import Tensor
from routetune.evaluators.kernels.paged.call import KEPT, TABLES, TILES, TOKENS
from routetune.evaluators.model.tensors import Array

_PADDING = 0, 0, -1, 0


class Row(NamedTuple):
    """One request's new tokens. Its pages hold `start` tokens, and have room for these."""

    ids: Sequence[int]
    start: int
    pages: Sequence[int]
    positions: Sequence[int] | None = None
    """None if they are their places in the cache."""


class StepInputs:
    """Those of one size of step. They lie one after another, so that one copy writes them all."""

    def __init__(self, inputs: Mapping[str, Tensor], tile_tokens: int) -> None:
        shapes = {name: each.shape for name, each in inputs.items()}
        self.tokens = shapes[TOKENS][0]
        self.has_prompts = TILES in shapes
        self._tile_tokens = tile_tokens
        names = [name for name in (TOKENS, KEPT, TILES) if name in shapes]
        self._parts = {name: np.zeros(shapes[name], np.int64) for name in names}
        sizes = (each.nbytes for each in self._parts.values())
        self.offsets = dict(zip([*names, TABLES], accumulate(sizes, initial=0), strict=True))
        self.size_bytes = self.offsets[TABLES] + 8 * shapes[TABLES][0]

    def packed(self, rows: Sequence[Row], pool: Pool | None, *, keeps_all: bool = False) -> Array:
        """Logits are computed for each row's last token, or if it `keeps_all`, for every token."""
        pages: list[int] = []
        tables = []
        for row in rows:
            tables.append(len(pages))
            pages += row.pages
        self._parts[TOKENS][:] = _PADDING
        if self.has_prompts:
            self._fill(rows, tables, keeps_all)
        elif rows:
            self._parts[TOKENS][: len(rows)] = [
                (ids[0], positions[0] if positions else start, start, table)
                for (ids, start, _, positions), table in zip(rows, tables, strict=True)
            ]
        addresses = [pool.addresses(pages)] if pool else []
        return np.concatenate([*self._parts.values(), *addresses], axis=None)

    def _fill(self, rows: Sequence[Row], tables: Sequence[int], keeps_all: bool) -> None:
        tokens, kept, tiles = self._parts.values()
        kept[:], tiles[:] = 0, 0
        if not rows:
            return
        counts, starts = np.array([(len(row.ids), row.start) for row in rows]).T
        ends = counts.cumsum()
        within = np.arange(ends[-1]) - (ends - counts).repeat(counts)
        ids, positions, places, table = tokens[: ends[-1]].T
        ids[:] = [each for row in rows for each in row.ids]
        positions[:] = places[:] = starts.repeat(counts) + within
        table[:] = np.repeat(tables, counts)
        for row, end in zip(rows, ends, strict=True):
            if row.positions:
                positions[end - len(row.ids) : end] = row.positions
        firsts = np.flatnonzero(within % self._tile_tokens == 0)
        tiles[: len(firsts)] = np.stack([firsts, np.diff(firsts, append=ends[-1])], axis=1)
        wanted = np.arange(ends[-1]) if keeps_all else ends - 1
        kept[: len(wanted), 0] = wanted
