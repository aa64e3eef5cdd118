"""What a score gives to answers that know nothing: a constant, and those of other rows."""

import contextlib
import math
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from routetune.evaluators.errors import ModelError
from routetune.evaluators.gate.scores.base import Batch, Score
from routetune.evaluators.gate.scores.rows import Rows, Spool, by_row
from routetune.evaluators.model.tensors import Array

# Fewer rows may be shuffled well by luck. A reference this far from chance to perfect is believed.
_FEWEST_ROWS, _CLEAR_LEAD = 20, 0.25


class Chance:
    """Scores a constant answer, and the reference's answers against shuffled labels."""

    def __init__(self, score: Score, rows: Rows, examples: Sequence[Batch], folder: Path) -> None:
        self._score, self._reference = score, rows
        self._constant = replace(rows, recorded=Spool(folder / "constant"))
        truth, own = Spool(folder / "truth"), Spool(folder / "own")
        self._shuffled = replace(rows, truth=truth, recorded=own)
        self._usual = {
            name: _usual([by_row(each.outputs[name], each.rows) for each in examples])
            for name in examples[0].outputs
        }

    def add(self, index: int, batch: Batch, truth: Array, other_labels: Array | None) -> None:
        """Take in the reference's answers to one sample."""
        outputs = {name: np.resize(self._usual[name], v.shape) for name, v in batch.outputs.items()}
        constant = replace(batch, outputs=outputs)
        self._constant.recorded.add(index, self._score.record(constant, truth))
        if other_labels is not None:
            self._score.store(self._shuffled, index, batch, other_labels)

    def of_a_constant(self) -> float | None:
        """Its score, if it has one."""
        with contextlib.suppress(ModelError):  # The user's function need not take it.
            if math.isfinite(value := self._score.value(self._constant, self._reference)):
                return value
        return None

    def if_not_beaten(self) -> float | None:
        """The score against shuffled labels, if the reference is not clearly better than that."""
        if not self._shuffled.truth.offsets or len(self._reference) < _FEWEST_ROWS:
            return None
        with contextlib.suppress(ModelError):
            result = self._score.compare(self._shuffled, self._reference)
            chance, value = result.value, result.reference
            lead, room = value - chance, 1 - chance if value <= 1 else chance
            if result.lower_is_better:
                lead, room = -lead, chance
            if result.interval and result.interval[0] <= 0 and lead < _CLEAR_LEAD * room:
                return chance
        return None


def _usual(values: list[Array]) -> Array:
    """The mean of the rows, or of their positions. Of classes or texts, the commonest."""
    values = [each for each in values if each.size] or [np.zeros(1, values[0].dtype)]
    if values[0].dtype.kind != "f":
        found, counts = np.unique(np.concatenate([v.ravel() for v in values]), return_counts=True)
        # A text that comes once is the right answer to its own row, and no constant.
        return found[[counts.argmax()]] if counts.max() > 1 else np.zeros(1, found.dtype)
    tables = [each.reshape(-1, each.shape[2]) if each.ndim == 3 else each for each in values]
    means = [each.mean(0, np.float64) for each in tables if each.shape[1:] == tables[0].shape[1:]]
    return np.asarray(np.mean(means, axis=0), values[0].dtype)
