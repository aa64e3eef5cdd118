"""The loss of `auto`: the worst relative error of the output, a channel, a row or a value.

The worst of many parts lies above their mean even when all round alike, so each part's error is
divided by an allowance. An engine whose error is even then has about the loss that `rel` gives it.
"""

import math
from dataclasses import dataclass, replace

import numpy as np

from routetune.evaluators.gate import masks
from routetune.evaluators.gate.auto.hints import Hints
from routetune.evaluators.gate.auto.scales import own_scale
from routetune.evaluators.gate.auto.table import Block, Table
from routetune.evaluators.gate.auto.view import View
from routetune.evaluators.gate.places import Finding, Index, first_of, show_index, two_values
from routetune.evaluators.model.tensors import Array

_VALUE_ALLOWANCE = 12


def judge(actual: Array, reference: Array, hints: Hints | None = None, name: str = "") -> Finding:
    """Compare two arrays of one shape, wherever the reference is finite and not masked."""
    hints = hints or Hints()
    if not reference.size:
        return Finding(0.0)
    masked = masks.find(reference)
    if masked is not None and (lifted := masked & ~(actual < masks.CEILING)).any():
        return Finding(1.0, f"in a mask, {two_values(actual, reference, first_of(lifted))}")
    with np.errstate(all="ignore"):
        view = View.of(reference, masked, hints.moments.get(name))
        tally = Tally(view, float(hints.tails.get(name, 1)))
        for block in view.errors(actual, reference, hints.noise.get(name), hints.gains.get(name)):
            tally.add(*block)
        part, worst = tally.worst()
    if not worst.loss:
        return Finding(0.0)
    index = view.table.index(worst.row, worst.channel)
    if part == "channel":
        index = _worst_in_channel(view.table, actual, reference, worst.channel)
        part = f"in channel {worst.channel} of axis {view.table.axis}{tally.others()}"
    elif part == "row":
        part = f"in row {show_index(index, view.table.axis)}"
    return Finding(worst.loss, f"{part}, {two_values(actual, reference, index)}")


def row_losses(actual: Array, reference: Array) -> Array:
    """The loss of each row, in the output's shape but for a channel axis of length 1."""
    with np.errstate(all="ignore"):
        view = View.of(reference, masks.find(reference), None)
        tally = Tally(view)
        losses = [tally.add(*block) for block in view.errors(actual, reference, None, None)]
    shape = [1 if axis == view.table.axis else size for axis, size in enumerate(reference.shape)]
    return np.concatenate(losses).reshape(shape)


def _worst_in_channel(table: Table, actual: Array, reference: Array, channel: int) -> Index:
    if table.axis is None:
        return table.index(int(np.nan_to_num(np.abs(actual - reference)).argmax()), 0)
    errors = np.abs(actual.take(channel, table.axis) - reference.take(channel, table.axis))
    if table.counted is not None:
        errors = np.where(table.counted.take(channel, table.axis), errors, 0)
    return table.index(int(errors.argmax()), channel)


@dataclass(frozen=True)
class Worst:
    """The worst part of its kind so far, and its worst value."""

    loss: float = 0.0
    row: int = 0
    channel: int = 0


class Tally:
    """Sums an output's errors block by block, and keeps its worst row and its worst value."""

    def __init__(self, view: View, tail: float = 1.0) -> None:
        """`tail` multiplies the allowances of a row and of a value."""
        self._tail = tail
        self._view = view
        self._squares, self._counts, self._channel_losses = np.zeros((3, view.table.channels))
        self._largest = self._row = self._value = Worst()

    def add(self, expected: Block, errors: Array) -> Array:
        """Take in one block, and return the loss of each of its rows."""
        self._counts += expected.counts(0)
        if not errors.any():
            return np.zeros(len(errors))
        self._squares += np.einsum("ij,ij->j", errors, errors)
        np.abs(errors, out=errors)
        self._largest = _worse(self._largest, errors, expected.start)
        scales = self._view.scales
        if not scales.whole:
            return np.zeros(len(errors))
        counts = np.maximum(expected.counts(1), 1)
        sizes = np.abs(expected.minus(scales.centres)) / scales.channels
        # A value rounds in proportion to its channel, its row or itself: whichever is largest.
        units = np.maximum(sizes / 2, np.maximum(1, sizes.sum(1) / counts)[:, None])
        sizes /= units
        errors /= units * scales.channels
        self._value = _worse(self._value, errors, expected.start, _VALUE_ALLOWANCE * self._tail)
        losses: Array = _root_mean_square(errors, counts) / (_allowance(counts) * self._tail)
        losses /= self._row_scales(expected, _root_mean_square(sizes, counts))
        row = int(losses.argmax())
        if losses[row] > self._row.loss:
            self._row = Worst(float(losses[row]), expected.start + row, int(errors[row].argmax()))
        return losses

    def worst(self) -> tuple[str, Worst]:
        """The part that has the highest loss."""
        scales = self._view.scales
        error = math.sqrt(self._squares.sum() / max(self._counts.sum(), 1))
        if not math.isfinite(error) or (error and not scales.whole):
            return "over all values", replace(self._largest, loss=math.inf)
        if not error:
            return "", Worst()
        counts = np.maximum(self._counts, 1)
        losses = np.sqrt(self._squares / counts) / scales.channels / _allowance(counts)
        self._channel_losses = losses
        parts = {
            "over all values": replace(self._largest, loss=error / scales.whole),
            "channel": Worst(float(losses.max()), channel=int(losses.argmax())),
            "row": self._row,
            "in one value": self._value,
        }
        part, worst = max(parts.items(), key=lambda part: part[1].loss)
        channel = parts["channel"]
        if channel.loss > max(worst.loss / 4, error / scales.whole):
            # A ruined channel also spoils its rows, and is the more telling of the two.
            return "channel", replace(channel, loss=worst.loss)
        return part, worst

    def others(self) -> str:
        """Words for the channels that are nearly as wrong as the worst."""
        alike = np.flatnonzero(self._channel_losses > self._channel_losses.max() / 10)
        if not 1 < len(alike) < len(self._channel_losses):
            return ""
        return f" (worst of {len(alike)} from {alike[0]} to {alike[-1]})"

    def _row_scales(self, expected: Block, sizes: Array) -> Array:
        usual = self._view.usual_row
        if self._view.scales.are_probabilities:
            return np.maximum(sizes, usual)
        values = expected.values
        one_signed = (values.min(1) >= 0) | (values.max(1) <= 0)
        nonzero = np.count_nonzero(values, axis=1)
        return own_scale(sizes, usual, nonzero, one_signed, self._view.table.rows)


def _allowance(count: Array) -> Array:
    """For a channel or a row. The fewer its values, the more its error varies by chance."""
    allowance: Array = 3 + 4 / np.sqrt(count)
    return allowance


def _root_mean_square(rows: Array, counts: Array) -> Array:
    result: Array = np.sqrt(np.einsum("ij,ij->i", rows, rows) / counts)
    return result


def _worse(worst: Worst, errors: Array, start: int, allowance: float = 1) -> Worst:
    row, channel = divmod(int(errors.argmax()), errors.shape[1])
    loss = float(errors[row, channel]) / allowance
    return Worst(loss, start + row, channel) if loss > worst.loss else worst
