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

    def packed(
        self, rows: Sequence[Row], pool: Pool | None, settings: Array, *, keeps_all: bool = False
    ) -> Array:
        """The settings, and then the inputs. If it `keeps_all`, every token gets its logits."""
        pages: list[int] = []
        tables = []
        for row in rows:
            tables.append(len(pages))
            pages += row.pages
        self._parts[TOKENS][:] = _PADDING
        if self.has_prompts:
            self._fill(rows, tables, keeps_all)
        elif rows:
            self._parts[TOKENS][: len(rows)] = list(map(_token, rows, tables))
        addresses = [pool.addresses(pages)] if pool else []
        return np.concatenate(
            [settings.view(np.int64), *self._parts.values(), *addresses], axis=None
        )

    def _fill(self, rows: Sequence[Row], tables: Sequence[int], keeps_all: bool) -> None:
        tokens, kept, tiles = self._parts.values()
        kept[:], tiles[:] = 0, 0
        ids, positions, places, table = tokens.T
        end, tile = 0, self._tile_tokens
        cuts, lasts = [], []
        for row, own_table in zip(rows, tables, strict=True):
            first, end = end, end + len(row.ids)
            if end - first == 1:
                tokens[first] = _token(row, own_table)
            else:
                ids[first:end], table[first:end] = row.ids, own_table
                places[first:end] = np.arange(row.start, row.start + end - first)
                positions[first:end] = row.positions or places[first:end]
            cuts += [(at, min(tile, end - at)) for at in range(first, end, tile)]
            lasts.append(end - 1)
        if rows:
            tiles[: len(cuts)] = cuts
            kept[: end if keeps_all else len(rows), 0] = range(end) if keeps_all else lasts


def _token(row: Row, table: int) -> tuple[int, int, int, int]:
    """Of a row that has only one."""
    ids, start, _, positions = row
    return ids[0], positions[0] if positions else start, start, table
