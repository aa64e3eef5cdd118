"""The search among hundreds of builder knobs, of which few matter and whose builds do not repeat.

Comparing two builds cannot tell a small effect from build variance. So each build changes about
half of the knobs, and a regression over all the builds says which changes matter: every build then
bears on every knob. An exploring build follows one random draw of the effects, as in Thompson
sampling. A greedy one makes each change that is not thought to hurt, since some help only beside
another.
"""

import math
from collections.abc import Callable, Sequence

import numpy as np
from numpy.typing import NDArray

from routetune.routes.effects import EffectSampler, Floats, Posterior
from routetune.routes.route import Route
from routetune.routes.space import Axis
from routetune.routes.strategies.base import Outcome, Search, Step
from routetune.routes.strategies.culprits import chance_of_fault

Chosen = NDArray[np.bool_]
"""For each change, whether a build makes it."""

_SWEEPS = 4
_EXPLORING_BUILDS = 22
_FEWEST_TIMED = 28
_MOST_BUILDS = 120
_SHARE_CHANGED = 0.65
_HELPERS_LEFT_OUT = 0.25
# The failures that a build may expect. One that fails the gate is still timed, so it may risk more.
_CRASH_RISK, _GATE_RISK, _GREEDY_RISK = 0.45, 0.7, 0.15
_HOPE_OF_A_PARTNER = 0.001
_AFTER_A_MYSTERY = 0.75
# It ends when less than this gain is thought to be left, or less than this share of the spread.
_GAIN_LEFT, _SPREADS_LEFT = 0.003, 0.25


class RegressionSearch:
    """The search for the best of some changes to a route that is eligible."""

    def __init__(
        self,
        base: Route,
        changes: Sequence[tuple[Axis, str]],
        seed: int,
        measure: Callable[[list[Route]], Step[list[Outcome]]],
    ) -> None:
        self._base = base
        self._changes = changes
        self._measure = measure
        self._random = np.random.default_rng(seed)
        self._sampler = EffectSampler(self._random)
        _, self._knob = np.unique([axis.knob.name for axis, _ in changes], return_inverse=True)
        self._made: list[Chosen] = []
        self._outcomes: list[Outcome] = []
        self._boldness = 1.0
        """It falls with each failure that no one change explains, and fewer are then made."""

    def search(self) -> Search:
        yield from self._build(np.zeros(len(self._changes), bool))
        for _ in range(_MOST_BUILDS // 2):
            effects = self._fit()
            if self._is_settled(effects):
                break
            second = self._exploring if len(self._made) < _EXPLORING_BUILDS else self._greedy
            yield from self._build(self._exploring(effects), second(effects))
        # Last, the route with nothing idle in it.
        helpful = np.where(effects.chance > 0.5, effects.mean, 0)
        yield from self._build(self._within(_GREEDY_RISK, self._risk(), helpful))

    def _build(self, *chosen: Chosen) -> Search:
        outcomes = yield from self._measure([self._route(each) for each in chosen])
        for made, outcome in zip(chosen, outcomes, strict=True):
            if self._made and not outcome.eligible and not self._risk()[made].any():
                self._boldness *= _AFTER_A_MYSTERY
            self._made.append(made)
            self._outcomes.append(outcome)

    def _route(self, chosen: Chosen) -> Route:
        route = self._base
        for index in np.flatnonzero(chosen).tolist():
            axis, value = self._changes[index]
            route = axis.set(route, value)
        return route

    def _fit(self) -> Posterior:
        timed = [n for n, outcome in enumerate(self._outcomes) if outcome.cost]
        costs = np.array([self._outcomes[n].cost for n in timed])
        return self._sampler.fit(np.array(self._made, float)[timed], np.log(costs), _SWEEPS)

    def _risks(self) -> tuple[Floats, Floats]:
        """For each change, the chance that it leaves no engine to time, and one that cannot win."""
        made = np.array(self._made, float)
        is_timed = np.array([bool(outcome.cost) for outcome in self._outcomes])
        is_eligible = np.array([outcome.eligible for outcome in self._outcomes])
        return (
            chance_of_fault(made, ~is_timed),
            chance_of_fault(made[is_timed], ~is_eligible[is_timed]),
        )

    def _risk(self) -> Floats:
        crash, gate = self._risks()
        return crash + gate

    def _is_settled(self, effects: Posterior) -> bool:
        """Whether every draw of the effects has about the same best route."""
        if sum(bool(outcome.cost) for outcome in self._outcomes) < _FEWEST_TIMED:
            return False
        is_safe = self._risk() < 0.5
        draws = effects.draws[:, is_safe]
        agreed = draws @ (effects.mean[is_safe] < 0)
        gain_left = np.mean(agreed - np.minimum(draws, 0).sum(axis=1))
        return bool(gain_left < max(_GAIN_LEFT, _SPREADS_LEFT * effects.spread))

    def _exploring(self, effects: Posterior) -> Chosen:
        """Most of what helps in one draw, and a random share of what does nothing in it."""
        draw = self._random.choice(effects.draws)
        # A change that every build makes could never be told from the others that do.
        draw = np.where(self._random.random(len(draw)) < _HELPERS_LEFT_OUT, abs(draw), draw)
        share = _SHARE_CHANGED * self._boldness / np.sqrt(np.bincount(self._knob)[self._knob])
        costs = draw + 1e-4 * (self._random.random(len(draw)) - share)
        crash, gate = self._risks()
        costs = costs * self._within(_CRASH_RISK, crash, costs)
        return self._within(_GATE_RISK, gate, costs)

    def _greedy(self, effects: Posterior) -> Chosen:
        lots = self._random.random(len(effects.mean))
        hope = _HOPE_OF_A_PARTNER * np.where(lots < self._boldness, 1 + lots / 3, -2)
        risk = self._risk()
        return self._within(_GREEDY_RISK, risk, (effects.mean - hope) * (risk < _GREEDY_RISK))

    def _within(self, allowed: float, risk: Floats, costs: Floats) -> Chosen:
        """Each knob's cheapest change that costs less than nothing, for as long as risk is left."""
        chosen = np.zeros(len(costs), bool)
        knobs = set()
        for index in np.argsort(costs, kind="stable")[: np.count_nonzero(costs < 0)]:
            taken = -math.log1p(-min(risk[index], 0.999))
            if taken <= allowed and self._knob[index] not in knobs:
                allowed -= taken
                chosen[index] = True
                knobs.add(self._knob[index])
        return chosen
