"""The loss of `auto`: the worst relative error of the output, a channel, a row or a value."""

from dataclasses import dataclass

import numpy as np

from routetune.evaluators.gate import masks
from routetune.evaluators.gate.auto.moments import Moments
from routetune.evaluators.gate.auto.table import Table
from routetune.evaluators.gate.auto.tally import Tally
from routetune.evaluators.gate.auto.view import View
from routetune.evaluators.gate.places import Finding, Index, first_of, show_index, two_values
from routetune.evaluators.model.tensors import Array


@dataclass(frozen=True)
class OutputHints:
    """What `Hints` holds for one output."""

    noise: Array | None = None
    moments: Moments | None = None
    gain: Array | None = None
    tail: float = 1.0


def judge(actual: Array, reference: Array, hints: OutputHints | None = None) -> Finding:
    """Compare two arrays of one shape, wherever the reference is finite and not masked."""
    hints = hints or OutputHints()
    if not reference.size:
        return Finding(0.0)
    masked = masks.find(reference)
    if masked is not None and (lifted := masked & ~(actual < masks.CEILING)).any():
        return Finding(1.0, f"in a mask, {two_values(actual, reference, first_of(lifted))}")
    with np.errstate(all="ignore"):
        view = View.of(reference, masked, hints.moments)
        tally = Tally(view, hints.tail)
        for expected, errors in view.errors(actual, reference, hints.noise, hints.gain):
            tally.add(expected, errors)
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
