"""Tells a knob's effect from build variance, for a back end whose builds do not repeat."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from routetune.routes.effects import TYPICAL_EFFECT, EffectSampler, Floats
from routetune.routes.route import Route

REBUILD = "rebuild"
"""The knob that changes nothing, so that a route can be built again."""

Change = tuple[str, str]
Term = frozenset[Change]
"""Changes that are made together."""

_SWEEPS_TO_SETTLE, _SWEEPS = 60, 18
_SURE = 0.98
_MOST_PAIRED = 3
_FEWEST_BUILDS = 5
_MOST_BUILDS = 256  # The work grows with their cube. The default and the most alike are kept.
_FARTHEST = 4.5  # In spreads: the fastest of a hundred builds, against a slow one.


@dataclass(frozen=True)
class Credit:
    """A change that makes a route faster beyond doubt."""

    knob: str
    value: str
    speedup: float
    """With the route's other changes in place, but for the credits after it."""


@dataclass(frozen=True)
class BuildVariance:
    """How much builds differ by chance, and which of a route's changes stand out from that."""

    spread: float
    """The standard deviation of a build's cost, as a share of it."""
    builds: int
    credits: tuple[Credit, ...]
    """The largest comes first."""

    @property
    def is_measured(self) -> bool:
        """Whether enough builds are left over, beside the effects, to show the spread."""
        return self.builds - len(self.credits) >= _FEWEST_BUILDS

    def explains(self, speedup: float) -> bool:
        """Whether chance alone could set the best of the builds so far from another."""
        return abs(math.log(speedup)) <= _FARTHEST * self.spread


def weigh(route: Route, costs: Mapping[Route, float]) -> BuildVariance:
    """Judge a route's changes by the costs of the builds that were timed."""
    nearest = sorted(costs, key=lambda each: len(each.items() ^ route.items()) if each else 0)
    costs = {each: costs[each] for each in nearest[:_MOST_BUILDS]}
    builds = [frozenset(each.without(REBUILD).items()) for each in costs]
    own = frozenset(route.without(REBUILD).items())
    terms, draws, spread = _fit(builds, np.log(list(costs.values())))

    def worth(change: Change, beside: Term) -> Floats:
        """Its effect in each draw."""
        counted = [change in term and term <= beside | {change} for term in terms]
        return np.asarray(draws[:, counted].sum(axis=1))

    credits = []
    sure = [change for change in sorted(own) if np.mean(worth(change, own) < 0) >= _SURE]
    while sure:
        effect, change = min((worth(each, own.difference(sure)).mean(), each) for each in sure)
        credits.append(Credit(*change, math.exp(-effect)))
        sure.remove(change)
    return BuildVariance(spread, len(costs), tuple(credits))


def _fit(builds: Sequence[Term], log_costs: Floats) -> tuple[list[Term], Floats, float]:
    """Return the terms, draws of their effects, and the spread."""
    terms = [frozenset([change]) for change in sorted(frozenset().union(*builds))]
    if not terms:
        return [], np.zeros((1, 0)), float(np.std(log_costs, ddof=min(1, len(builds) - 1)))
    sampler = EffectSampler(np.random.default_rng(0))
    columns, _ = _columns(builds, terms, log_costs)
    singles = sampler.fit(columns, log_costs, _SWEEPS_TO_SETTLE)
    # An effect may depend on a strong change, as on precision. That must not pass for spread.
    strongest = [n for n in np.argsort(singles.mean)[:_MOST_PAIRED] if singles.chance[n] > 0.9]
    terms += _pairs([terms[n] for n in strongest], terms, builds)
    columns, scales = _columns(builds, terms, log_costs)
    effects = sampler.fit(columns, log_costs, _SWEEPS)
    return terms, effects.draws * scales, effects.spread


def _columns(
    builds: Sequence[Term], terms: Sequence[Term], log_costs: Floats
) -> tuple[Floats, Floats]:
    """A column for each term, and its scale, which lets fp16 do far more than is typical."""
    made = np.array([[term <= build for term in terms] for build in builds], float)
    centred = made - made.mean(axis=0)
    apparent = log_costs @ centred / np.maximum(0.5, (centred**2).sum(axis=0))
    scales = np.maximum(1, np.abs(apparent) / (2 * TYPICAL_EFFECT))
    return made * scales, scales


def _pairs(
    strongest: Sequence[Term], singles: Sequence[Term], builds: Sequence[Term]
) -> list[Term]:
    """Each pair with one of the strongest that was built together, and each half apart too."""

    def count(term: Term) -> int:
        return sum(term <= build for build in builds)

    pairs = (
        strong | other
        for strong in strongest
        for other in singles
        if 0 < count(strong | other) < min(count(strong), count(other))
    )
    return list(dict.fromkeys(pairs))
