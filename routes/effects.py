"""Sparse Bayesian regression: which few changes move the cost, and how much of the rest is noise.

A build's log cost is a constant, plus the effects of its changes, plus normal noise whose size, the
spread, is unknown. Most effects are zero. Each of many Gibbs chains holds one guess at those that
are not, in slots. A move empties a slot and fills it again from all the changes at once, with the
sizes of the effects integrated out, which lets a chain swap one suspect for another in a step.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Slots = NDArray[np.int_]
"""For each chain, the numbers of columns, counted from 1."""

_CHAINS = 16
_SPARE_SLOTS = 2
# Priors. An effect that is not zero is about this large, and each further one this likely.
TYPICAL_EFFECT = 0.1
_ONE_MORE_EFFECT = 0.85
# The spread is given this value with the weight of one build, and held within these bounds.
_TYPICAL_SPREAD = 0.01
_SPREADS = (0.002, 0.06)
_EMPTY = 0


@dataclass(frozen=True)
class Posterior:
    """What the builds say of each column's effect, as a logarithm. Negative is faster."""

    chance: Floats
    """That it is not zero."""
    mean: Floats
    draws: Floats
    """Each row is one set of effects that fits the builds."""
    spread: float


class _Leftovers:
    """For each chain, what the effects in its slots leave unexplained.

    With their sizes integrated out, the costs are normal, and each slot adds one outer product to
    their covariance. So a slot is filled or emptied by a rank-one change of its inverse.
    """

    def __init__(self, columns: Floats, costs: Floats, slots: Slots, ridge: Floats) -> None:
        self._columns, self._costs, self._ridge = columns, costs, ridge
        held = columns[slots]
        covariance = np.eye(len(costs)) + held.mT @ held / ridge[:, :, None]
        self._inverse = np.linalg.inv(covariance)
        weighted = columns @ self._inverse
        self.squares: Floats = np.einsum("cpn,pn->cp", weighted, columns)
        """Each column's sum of squares."""
        self.products: Floats = weighted @ costs
        """Each column's product with the costs."""

    def change(self, chosen: Slots, sign: int) -> None:
        """Put one column into each chain, or with a sign of -1 take it out."""
        column = self._columns[chosen]
        weighted = (self._inverse @ column[:, :, None])[:, :, 0]
        scaled = weighted / ((weighted * column).sum(axis=1, keepdims=True) + sign * self._ridge)
        self._inverse -= scaled[:, :, None] * weighted[:, None, :]
        shared = scaled @ self._columns.T
        self.squares -= shared * (weighted @ self._columns.T)
        self.products -= shared * (weighted @ self._costs)[:, None]


class EffectSampler:
    """Chains that carry on from one `fit` to the next, as builds and columns are added."""

    def __init__(self, random: np.random.Generator) -> None:
        self._random = random
        self._slots: Slots = np.full((_CHAINS, 0), _EMPTY)
        self._variance = np.full((_CHAINS, 1), _TYPICAL_SPREAD**2)

    def fit(self, made: Floats, log_costs: Floats, sweeps: int) -> Posterior:
        """`made` has a row for each build, with 1 in the column of each change that it made."""
        columns = np.vstack([np.zeros(len(made)), (made - made.mean(axis=0)).T])
        costs = log_costs - log_costs.mean()
        chances, means, draws, spreads = [], [], [], []
        for _ in range(sweeps):
            self._make_room()
            left = _Leftovers(columns, costs, self._slots, self._ridge)
            moves = [self._move(slot, left) for slot in range(self._slots.shape[1])]
            chance, mean = np.sum(moves, axis=0)
            chances.append(chance)
            means.append(mean)
            draws.append(self._draw_effects(columns, costs))
            self._draw_variance(costs - draws[-1] @ columns)
            spreads.append(np.sqrt(self._variance))
        settled = slice(sweeps // 3, None)
        return Posterior(
            np.minimum(1, np.mean(chances[settled], axis=0))[1:],
            np.mean(means[settled], axis=0)[1:],
            np.vstack(draws[settled])[:, 1:],
            float(np.median(spreads[settled])),
        )

    @property
    def _ridge(self) -> Floats:
        return np.asarray(self._variance / TYPICAL_EFFECT**2)

    def _make_room(self) -> None:
        filled = (self._slots != _EMPTY).sum(axis=1).max()
        padded = np.pad(self._slots, ((0, 0), (0, _SPARE_SLOTS)), constant_values=_EMPTY)
        kept = -np.sort(-padded, axis=1)[:, : filled + _SPARE_SLOTS]
        self._slots = self._random.permuted(kept, axis=1)

    def _move(self, slot: int, left: _Leftovers) -> tuple[Floats, Floats]:
        """Fill one slot afresh. Return each column's chance of it, and its mean effect there."""
        slots, ridge = self._slots, self._ridge
        left.change(slots[:, slot], -1)
        slots[:, slot] = _EMPTY
        precision = np.maximum(0, left.squares) + ridge
        effect = left.products / precision
        log_odds = (effect * left.products / self._variance - np.log(precision / ridge)) / 2

        filled = (slots != _EMPTY).sum(axis=1, keepdims=True)
        ways = np.maximum(1, log_odds.shape[1] - 1 - filled) * (slots.shape[1] - filled)
        log_odds += np.log(_ONE_MORE_EFFECT * (filled + 1) / ways)
        np.put_along_axis(log_odds, slots, -np.inf, axis=1)
        log_odds[:, _EMPTY] = 0
        chance = np.exp(log_odds - log_odds.max(axis=1, keepdims=True))
        chance /= chance.sum(axis=1, keepdims=True)
        slots[:, slot] = (chance.cumsum(axis=1) > self._random.random((_CHAINS, 1))).argmax(axis=1)
        left.change(slots[:, slot], 1)
        return chance.mean(axis=0), (chance * effect).mean(axis=0)

    def _draw_effects(self, columns: Floats, costs: Floats) -> Floats:
        held = columns[self._slots]
        prior = self._ridge[:, :, None] * np.eye(held.shape[1])
        covariance = np.linalg.inv(held @ held.mT + prior)
        normal = self._random.standard_normal(self._slots.shape) * np.sqrt(self._variance)
        sizes = (
            covariance @ held @ costs[:, None] + np.linalg.cholesky(covariance) @ normal[..., None]
        )
        draws = np.zeros((_CHAINS, len(columns)))
        np.put_along_axis(draws, self._slots, sizes[:, :, 0], axis=1)
        return draws

    def _draw_variance(self, residuals: Floats) -> None:
        squares = (residuals**2).sum(axis=1, keepdims=True) + _TYPICAL_SPREAD**2
        variance = squares / self._random.chisquare(residuals.shape[1], (_CHAINS, 1))
        self._variance = np.clip(variance, *np.square(_SPREADS))
