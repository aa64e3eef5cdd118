"""Stops scoring an engine once it is beyond doubt a clear loser."""

import numpy as np

from routetune.evaluators.errors import ModelError
from routetune.evaluators.gate.scores.base import MeanScore, Score
from routetune.evaluators.gate.scores.rows import Rows
from routetune.evaluators.gate.scores.statistics import Bet

CLEAR_MARGIN = 0.05
"""How far past the bound a clear loser is. Nearer ones are scored in full, for `tune select`."""
_FEWEST_TO_STOP_AMONG = 32
_LOOKS = (32, 128, 512, 2048)
_WIDENING = 2.5  # Of a 95% interval from ten groups. All the looks then err under 1 in 1,000.


class Stopper:
    """Watches an engine's records, which must come in random order, for a drop above `limit`."""

    def __init__(self, score: Score, engine: Rows, reference: Rows, limit: float) -> None:
        self._score, self._limit = score, limit
        self._engine, self._reference = engine, reference
        self._bet = None
        self._may_stop = len(reference.chosen) >= _FEWEST_TO_STOP_AMONG
        if self._may_stop and isinstance(score, MeanScore) and score.is_sample_by_sample:
            self._bet = _bet(score, reference, limit)

    def stops_after(self, done: list[int]) -> bool:
        """Whether to stop, given the samples scored so far. It must be asked after each."""
        total = len(self._reference.chosen)
        if not self._may_stop or 2 * len(done) > total:
            return False  # Past half-way, the whole score is worth more than the time saved.
        if self._bet:
            pair = self._engine, self._reference
            own, expected = (next(rows.only(done[-1:]).records()) for rows in pair)
            return self._bet.is_won_after(float((own - expected)[:, 0].sum()))
        if len(done) not in _LOOKS:
            return False
        try:
            result = self._score.compare(self._engine.only(done), self._reference.only(done))
        except ModelError:  # The user's function need not take so few rows.
            return False
        if result.interval is None:
            return False
        return result.drop - _WIDENING * (result.drop - result.interval[0]) > self._limit


def _bet(score: MeanScore, reference: Rows, limit: float) -> Bet | None:
    costs = np.array([record.sum(axis=0) for record in reference.records()])
    cost, weight = costs.sum(axis=0)
    if not weight:
        return None
    value = score.of_cost(cost / weight)
    worsening = limit * (abs(value) or 1.0)
    at_limit = value + worsening if score.lower_is_better else value - worsening
    return Bet(score.cost_of(at_limit) * weight - cost, len(costs), costs[:, 0].max())
