"""How sure a drop is: its interval, and a test that may stop a clear loser at any time."""

import math
from collections.abc import Sequence

import numpy as np

from routetune.evaluators.model.tensors import Array

_Z = 1.959964
_STUDENT_T = {1: 12.706, 2: 4.303, 3: 3.182}
_FALSE_STOPS = 0.001
_STAKES = np.array([0.03, 0.1, 0.3, 0.6, 0.9])


def student_t(freedom: int) -> float:
    """The 97.5% point of Student's t. The Cornish-Fisher expansion is within 0.3% from 4 on."""
    first = (_Z**3 + _Z) / 4
    second = (5 * _Z**5 + 16 * _Z**3 + 3 * _Z) / 96
    third = (3 * _Z**7 + 19 * _Z**5 + 17 * _Z**3 - 15 * _Z) / 384
    return _STUDENT_T.get(freedom, _Z + first / freedom + second / freedom**2 + third / freedom**3)


def ratio_margin(differences: Array, weights: Array, step: float) -> float:
    """Half the 95% interval of Σ differences / Σ weights, over two rows or more.

    Where a difference comes in whole steps, as a changed answer does, a few rows may show none.
    The margin is then still z² steps, as in Wilson's interval, and not 0.
    """
    count, total = len(weights), float(weights.sum())
    residuals = differences - weights * differences.sum() / total
    variance = float(residuals @ residuals) * count / (count - 1)
    return math.sqrt(student_t(count - 1) ** 2 * variance + _Z**4 * step**2) / total


def group_margin(drops: Sequence[float], rows: int) -> float:
    """Half the 95% interval of a drop, from the drops in disjoint groups of its rows."""
    margin = student_t(len(drops) - 1) * float(np.std(drops, ddof=1)) / math.sqrt(len(drops))
    return margin or _Z**2 / rows  # No change in these rows says only that changes are rare.


class Bet:
    """A sequential test that an engine's total cost exceeds the reference's by over an allowance.

    It bets on each sample, drawn at random without replacement, at odds that are fair if the
    excess is just the allowance. By Ville's inequality an engine within it ever multiplies the
    stake by 1,000 with a chance of at most 1 in 1,000, whatever the distribution of the costs.
    """

    def __init__(self, allowance: float, samples: int, largest_gain: float) -> None:
        """No sample can cost the engine more than `largest_gain` less than the reference."""
        self._allowance = allowance
        self._samples = samples
        self._largest_gain = largest_gain
        self._wealth = np.ones(len(_STAKES))

    def is_won_after(self, excess: float) -> bool:
        """Take one more sample's excess cost, and tell whether the loss is now beyond doubt."""
        fair = self._allowance / self._samples
        self._allowance -= excess
        self._samples -= 1
        if self._allowance + self._samples * self._largest_gain < 0:
            return True  # Even the best that the rest could bring would not make up for it.
        if fair + self._largest_gain > 0:
            self._wealth *= 1 + _STAKES * (excess - fair) / (fair + self._largest_gain)
        return bool(self._wealth.mean() >= 1 / _FALSE_STOPS)
