"""Packs a padded batch into an engine's inputs, on the host."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import msgspec
import numpy as np

from routetune.evaluators.errors import ModelError
from routetune.evaluators.model.specs import show_shape
from routetune.evaluators.model.tensors import Array, Tensors

# The engine's inputs, all int32. These three have a number for each row.
STARTS, LENGTHS, REAL = (f"routetune/{name}" for name in ("starts", "lengths", "real"))
"""Where its tokens begin, how many there are, and how many of the last of those are not padding.

A row keeps its first position even where that is padding, since a classifier reads it.
"""
COLUMNS = "routetune/columns"
"""Each token's place in its padded row."""
COUNTED = "routetune/counted"
"""Each token's position as RoBERTa counts it: from the padding's id, which it passes over."""
MOST_ROWS = 1024
_SHORT_ROW = 16
"""A rung has room for rows of this many tokens. On an H200 an empty one costs attention 0.17 µs."""


def rows_at(tokens: int) -> int:
    """The most rows in a call of so many tokens."""
    return max(1, min(MOST_ROWS, tokens // _SHORT_ROW))


class Packing(msgspec.Struct, frozen=True):
    """How the model's own inputs become the engine's, and its outputs the model's."""

    mask: str
    longest: int
    """The most tokens in a row."""
    gathered: tuple[str, ...]
    """The model's inputs whose real tokens the engine takes, under the same names."""
    counted: tuple[str, int] | None
    """The input that `COUNTED` is made from, and the padding's id."""
    by_token: tuple[str, ...]
    """The outputs that have a value for each token. The others have one for each row."""
    is_relative: bool
    """Whether attention depends on how far apart two tokens are."""


@dataclass(frozen=True)
class Batch:
    """Some rows, packed."""

    tokens: Tensors
    lengths: Array
    real: Array

    @classmethod
    def of(cls, packing: Packing, inputs: Mapping[str, Array]) -> tuple["Batch", Array]:
        """Return the places of its tokens too, in the padded batch laid flat."""
        mask = inputs[packing.mask]
        _require_shape(packing, inputs)
        is_kept = mask != 0
        _require_plain(packing, mask, is_kept)
        real = is_kept.sum(axis=1)
        lengths = real + ~is_kept[:, 0]
        is_kept[:, 0] = True
        places = np.flatnonzero(is_kept)
        tokens = {name: inputs[name].take(places) for name in packing.gathered}
        tokens[COLUMNS] = places % mask.shape[1]
        if packing.counted:
            name, pad_id = packing.counted
            tokens[COUNTED] = counted(inputs[name], pad_id).take(places)
        return cls(tokens, lengths, real), places

    @classmethod
    def of_rows(cls, packing: Packing, inputs: Tensors, lengths: Array) -> "Batch":
        """From inputs that have no padding. Each row has from one token to the longest."""
        ends = lengths.cumsum()
        firsts = (ends - lengths).repeat(lengths)
        tokens = {name: inputs[name] for name in packing.gathered}
        tokens[COLUMNS] = np.arange(len(firsts)) - firsts
        if packing.counted:
            name, pad_id = packing.counted
            counts = inputs[name] != pad_id
            so_far = counts.cumsum()
            tokens[COUNTED] = (so_far - (so_far - counts)[firsts]) * counts + pad_id
        return cls(tokens, lengths, lengths)

    @classmethod
    def of_ones(cls, tokens: int) -> "Batch":
        """Rows of one token each, whose ids are zero, for a rung of so many tokens."""
        ones = np.ones(rows_at(tokens), int)
        return cls({COLUMNS: 0 * ones}, ones, ones)

    @property
    def size(self) -> int:
        """In tokens."""
        return len(self.tokens[COLUMNS])

    def cut(self, most_rows: int, most_tokens: int) -> Iterator["Batch"]:
        """Itself, in as few parts as keep to these limits. No row may be longer than one."""
        if len(self.lengths) <= most_rows and self.size <= most_tokens:
            yield self
            return
        ends, row, start = self.lengths.cumsum(), 0, 0
        while row < len(ends):
            stop = min(row + most_rows, int(ends.searchsorted(start + most_tokens, "right")))
            tokens = {name: each[start : ends[stop - 1]] for name, each in self.tokens.items()}
            yield Batch(tokens, self.lengths[row:stop], self.real[row:stop])
            row, start = stop, ends[stop - 1]

    def filling(self, most_rows: int, most_tokens: int) -> tuple["Batch", Array, Array]:
        """Its rows over and over, up to these limits, and which row and which token each one is."""
        fitting = np.flatnonzero(self.lengths <= most_tokens)
        rows = np.resize(fitting, most_rows if fitting.size else 0)
        rows = rows[self.lengths[rows].cumsum() <= most_tokens]
        lengths = self.lengths[rows]
        shifts = self.lengths.cumsum()[rows] - lengths.cumsum()
        places = np.arange(lengths.sum()) + shifts.repeat(lengths)
        tokens = {name: values[places] for name, values in self.tokens.items()}
        return Batch(tokens, lengths, self.real[rows]), rows, places

    def write(self, inputs: Tensors) -> None:
        """Fill those of an engine's inputs that it has, which are flat and all zero."""
        rows = len(self.lengths)
        inputs[LENGTHS][:rows], inputs[REAL][:rows] = self.lengths, self.real
        np.cumsum(inputs[LENGTHS][:-1], out=inputs[STARTS][1:])
        for name, values in self.tokens.items():
            if name in inputs:
                inputs[name][: len(values)] = values


def counted(ids: Array, pad_id: int) -> Array:
    """RoBERTa's positions of [rows, tokens]."""
    counts = ids != pad_id
    positions: Array = counts.cumsum(axis=1, dtype=np.int32) * counts + pad_id
    return positions


def unpacked(values: Array, places: Array, shape: tuple[int, ...]) -> Array:
    """A value for each token, back in a batch of this shape, with zeros at its padding."""
    padded = np.zeros((shape[0] * shape[1], *values.shape[1:]), values.dtype)
    padded[places] = values
    return padded.reshape(*shape, *values.shape[1:])


def _require_shape(packing: Packing, inputs: Mapping[str, Array]) -> None:
    shape = inputs[packing.mask].shape
    if not 1 <= shape[1] <= packing.longest:
        raise ModelError(
            f"'{packing.mask}' has rows of {shape[1]:,} tokens, and the engine takes 1 to "
            f"{packing.longest:,}. Sweep again with a wider --dim."
        )
    for name in packing.gathered:
        if inputs[name].shape != shape:
            raise ModelError(
                f"'{name}' is {show_shape(inputs[name].shape)}, and '{packing.mask}' is "
                f"{show_shape(shape)}. Give them one shape."
            )


def _require_plain(packing: Packing, mask: Array, is_real: Array) -> None:
    if (mask != is_real).any():
        raise ModelError(f"'{packing.mask}' must hold only ones for tokens and zeros for padding.")
    if packing.is_relative and (is_real[:, 1:] > is_real[:, :-1]).any():
        raise ModelError(
            f"'{packing.mask}' has padding before a token, and this engine takes it only after a "
            "row's tokens. Pad on the right, or sweep again with --fixed packed_tokens=off."
        )
