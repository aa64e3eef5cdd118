"""Chooses how to look at a reference: which axis holds its channels, and which offsets are idle."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from routetune.evaluators.gate.auto.scales import Scales
from routetune.evaluators.gate.auto.table import Block, Moments, Table, channel_axes
from routetune.evaluators.model.tensors import Array

# With fewer rows, one sample says little of each channel.
FEW_ROWS = 8
# Channels this unlike are different quantities, such as pixels and scores.
_UNLIKE = 30
# Rows of fewer values are not taken for logits, whose mean is idle.
_FEWEST_CLASSES = 16


def usual_table(reference: Array, masked: Array | None) -> Table:
    """The reference's finite, unmasked values, with channels along the usual axis."""
    counted = None
    if masked is not None or not np.isfinite([reference.min(), reference.max()]).all():
        counted = np.isfinite(reference)
        if masked is not None:
            counted &= ~masked
    unit = 1.0
    if reference.dtype == np.float64:
        largest = np.abs(reference).max(where=True if counted is None else counted, initial=0)
        if largest and not 1e-100 < largest < 1e100:
            unit = float(largest)
    return Table(reference.shape, channel_axes(reference.shape)[0], counted, unit)


@dataclass(frozen=True)
class View:
    """A reference as a table, with its scales."""

    table: Table
    scales: Scales
    usual_row: float
    """The size of an ordinary row, in its channels' scales."""
    centres_rows: bool
    """Whether each row has an offset of its own, as a language model's logits do."""

    @classmethod
    def of(cls, reference: Array, masked: Array | None, pooled: Moments | None) -> "View":
        """Take the usual axis for the channels, unless another holds unlike quantities."""
        table = usual_table(reference, masked)
        if _has_row_offsets(table, reference):
            blocks = map(_centred, table.blocks(reference))
            return cls._with(table, Moments.of(blocks, table.channels), centres_rows=True)
        moments = Moments.of(table.blocks(reference), table.channels)
        if pooled and table.rows < FEW_ROWS and _tells_more(pooled, moments):
            moments = pooled
        view = cls._with(table, moments)
        for axis in channel_axes(reference.shape)[1:]:
            table = replace(table, axis=axis)
            other = cls._with(table, Moments.of(table.blocks(reference), table.channels))
            if other.scales.disparity > max(_UNLIKE, view.scales.disparity):
                view = other
        return view

    def errors(
        self, actual: Array, reference: Array, noise: Array | None, gain: Array | None
    ) -> Iterator[tuple[Block, Array]]:
        """Each block of the reference, with the errors there that its own rounding leaves."""
        blocks = self.table.blocks
        noises, gains = self._spread_out(noise), self._spread_out(gain)
        for found, expected in zip(blocks(actual), blocks(reference), strict=True):
            errors = found.values - expected.values
            if noise is not None:
                allowed = next(noises).values
                errors -= np.clip(errors, -allowed, allowed)
            if gain is not None:
                errors /= np.maximum(next(gains).values, 1)
            if self._shifts_are_idle:
                # Rounding moves a row of offset logits as one, which softmax ignores. The rows may
                # be something else, so a quarter of that shift still counts.
                shifts = replace(expected, values=errors)
                errors = shifts.minus(0.75 * shifts.row_means())
            yield _centred(expected) if self.centres_rows else expected, errors

    @property
    def _shifts_are_idle(self) -> bool:
        is_offset = abs(self.scales.offset) > 10 * self.scales.whole
        return self.centres_rows or (is_offset and _may_be_logits(self.table))

    def _spread_out(self, hint: Array | None) -> Iterator[Block]:
        """A hint's number for every value. One that was made for another shape is its largest."""
        if hint is None:
            return
        shape = self.table.shape
        fits = hint.ndim == len(shape) and all(
            size in (1, wanted) for size, wanted in zip(hint.shape, shape, strict=False)
        )
        yield from self.table.blocks(np.broadcast_to(hint if fits else hint.max(), shape))

    @classmethod
    def _with(cls, table: Table, moments: Moments, *, centres_rows: bool = False) -> "View":
        scales = Scales.of(moments)
        squares = (moments.mean - scales.centres) ** 2 + moments.variance
        usual_row = moments.average(squares / scales.channels**2) ** 0.5
        return cls(table, scales, usual_row, centres_rows)


def _tells_more(pooled: Moments, own: Moments) -> bool:
    """Whether many samples give better scales than one does, and this one is like them."""
    if len(pooled.mean) != len(own.mean):
        return False
    scales = Scales.of(pooled)
    if len(own.mean) >= _FEWEST_CLASSES and scales.disparity < _UNLIKE:
        return False  # Its channels are alike, and there are enough of them.
    size = own.average((own.mean - scales.offset) ** 2 + own.variance) ** 0.5
    return bool(size < 5 * scales.whole)


def _centred(block: Block) -> Block:
    return replace(block, values=block.minus(block.row_means()))


def _may_be_logits(table: Table) -> bool:
    rank = len(table.shape)
    return rank <= 3 and table.axis == rank - 1 and table.channels >= _FEWEST_CLASSES


def _has_row_offsets(table: Table, reference: Array) -> bool:
    """Whether the rows' means differ by far more than the values in any of them do."""
    if not _may_be_logits(table) or table.rows < 2:
        return False
    rows = np.unique(np.linspace(0, table.rows - 1, 64).astype(int))
    values = reference.reshape(-1, table.channels)[rows] / np.float64(table.unit)
    if table.counted is not None:
        counted = table.counted.reshape(-1, table.channels)[rows]
        values = np.where(counted, values, np.nan)[counted.any(1)]
    if len(values) < 2 or 0 <= np.nanmin(values) <= np.nanmax(values) <= 1:
        return False
    spreads = np.nanstd(values, axis=1)
    is_alike = spreads.max() < _UNLIKE * spreads.min()
    return bool(is_alike and np.nanmean(values, axis=1).std() > np.sqrt(np.mean(spreads**2)))
