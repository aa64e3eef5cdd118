"""Group testing, for spaces where most knobs do nothing.

Each build changes many knobs at once. A group that leaves the cost alone clears all its members.
Any other is halved until the changes that help, hurt or break stand alone. Effects are logarithms
of cost ratios and taken to add up, so one half's effect follows from the other's without a build.
Whatever that assumption suggests is then built, and only measured routes become the best.
"""

import math
import random
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from routetune.routes.knobs import Stage
from routetune.routes.route import Route
from routetune.routes.space import Axis, Product
from routetune.routes.strategies.base import Outcome, Search, Step
from routetune.routes.strategies.regression import RegressionSearch

_GROUPS = 20
# Fewer changes are soon tried singly, and more are all but sure to break something together.
_PREVIEWED = range(6, _GROUPS + 1)
_PASSES = 2
# Only full TensorRT has so many, and its build variance would pass for their effects.
_MANY_BUILDER_CHANGES = 40
_MOST_VALUES = 8
_MOST_CHUNKS = 8
# A smaller effect than this is taken for noise. A lone change needs less: trying it is cheap.
_GROUP_EFFECT = 0.012
_LONE_EFFECT = 0.004

Change = tuple[Axis, str]


@dataclass(frozen=True)
class _Group:
    """Changes that were built together, and what came of it."""

    changes: Sequence[Change]
    effect: float
    """Negative is faster. Infinite if it could not be timed."""
    sound: bool
    """Whether it passed the gate."""

    @property
    def helps(self) -> bool:
        bound = _LONE_EFFECT if len(self.changes) == 1 else _GROUP_EFFECT
        return self.sound and self.effect < -bound

    @property
    def harmless(self) -> bool:
        return self.sound and self.effect < _GROUP_EFFECT


class GroupTesting:
    """The search of one product. `best` is the best route that it has measured."""

    def __init__(self, product: Product, seed: int) -> None:
        self.axes = [axis for axis in product.axes if len(axis) > 1]
        self.seed = seed
        self.random = random.Random(seed)
        self.best = product.start
        self.outcomes: dict[Route, Outcome] = {}

    def search(self) -> Search:
        runners_up: list[Change] = []
        for axis in (axis for axis in self.axes if axis.knob.leading):
            values = _spread(axis)
            outcomes = yield from self.measure([axis.set(self.best, value) for value in values])
            passed = (v for v, outcome in zip(values, outcomes, strict=True) if outcome.eligible)
            runners_up += [(axis, value) for value in passed if value != axis.start]
        settled = self.best
        yield from self.improve()
        if runners_up and self.best != settled:  # One may have lost for want of another knob.
            yield from self.measure([_apply(self.best, [change]) for change in runners_up])

    def improve(self) -> Search:
        changes = [
            (axis, value)
            for axis in self.axes
            if not axis.knob.leading
            for value in _spread(axis)
            if value != axis.start
        ]
        of_the_builder = sum(axis.knob.stage is Stage.BUILD for axis, _ in changes)
        if of_the_builder > _MANY_BUILDER_CHANGES:
            (start,) = yield from self.measure([self.best])
            if start.eligible:
                yield from RegressionSearch(self.best, changes, self.seed, self.measure).search()
                return
        for _ in range(_PASSES):
            base = self.best
            groups = yield from self.isolate(base, changes)
            everything = yield from self.combine(base, groups)
            if self.best == base:
                return
            # What was left out may act differently on the better route.
            sound = (change for group in groups if group.sound for change in group.changes)
            changes = [change for change in sound if _apply(everything, [change]) != everything]

    def measure(self, routes: list[Route]) -> Step[list[Outcome]]:
        outcomes = yield routes
        self.outcomes.update(zip(routes, outcomes, strict=True))
        self.best = min([self.best, *routes], key=self.rank)
        return outcomes

    def rank(self, route: Route) -> float:
        return self.outcomes.get(route, Outcome()).rank

    def isolate(self, base: Route, changes: list[Change]) -> Step[list[_Group]]:
        """Return groups that each do nothing, or are one change."""
        sets = self.partition(changes)
        # All at once goes first, so that a search which is cut short has seen the large gains.
        preview = [changes] if len(changes) in _PREVIEWED else []
        groups = (yield from self.test(base, [*preview, *sets]))[len(preview) :]
        base_fails = self.rank(base) == math.inf  # Then a failure says nothing about a group.

        def is_settled(group: _Group) -> bool:
            inert = not group.sound if base_fails else group.harmless and not group.helps
            return inert or len(group.changes) == 1

        while unsettled := [group for group in groups if not is_settled(group)]:
            groups = [*filter(is_settled, groups), *(yield from self.halve(base, unsettled))]
        return groups

    def partition(self, changes: list[Change]) -> list[Sequence[Change]]:
        """Share the changes out at random, with no two values of one knob in a group."""
        by_knob: dict[str, list[Change]] = {}
        for change in changes:
            by_knob.setdefault(change[0].knob.name, []).append(change)
        shuffled = self.random.sample(list(by_knob.values()), len(by_knob))
        in_line = [change for of_one_knob in shuffled for change in of_one_knob]
        return [in_line[start::_GROUPS] for start in range(min(_GROUPS, len(in_line)))]

    def test(self, base: Route, sets: list[Sequence[Change]]) -> Step[list[_Group]]:
        origin, *outcomes = yield from self.measure([base, *(_apply(base, s) for s in sets)])

        def effect(outcome: Outcome) -> float:
            if outcome.eligible and not origin.eligible:
                return -1.0  # Repairing a base that cannot win counts as a large gain.
            return (
                math.log(outcome.cost / origin.cost) if outcome.cost and origin.cost else math.inf
            )

        return [_Group(s, effect(o), o.eligible) for s, o in zip(sets, outcomes, strict=True)]

    def halve(self, base: Route, groups: list[_Group]) -> Step[list[_Group]]:
        lefts = yield from self.test(base, [g.changes[: len(g.changes) // 2] for g in groups])
        rights, unknown = [], []
        for group, left in zip(groups, lefts, strict=True):
            rest = group.changes[len(left.changes) :]
            if left.sound:
                rights.append(_Group(rest, group.effect - left.effect, group.sound))
            else:
                unknown.append(rest)
        return [*lefts, *rights, *(yield from self.test(base, unknown))]

    def combine(self, base: Route, groups: list[_Group]) -> Step[Route]:
        """Build all that helps and, for changes that help only in company, all that does no harm.

        Then drop what earns nothing. Return the second route.
        """
        # The strongest goes last, so that it decides a knob which several of them set.
        ordered = sorted(groups, key=lambda group: -group.effect)
        helpful = _apply(base, (c for group in ordered if group.helps for c in group.changes))
        everything = _apply(base, (c for g in ordered if g.harmless for c in g.changes))
        yield from self.measure([everything, helpful])
        yield from self.prune(self.differences(self.best, helpful), helpful)
        yield from self.prune(self.differences(self.best, base), base)
        return everything

    def differences(self, route: Route, other: Route) -> list[Axis]:
        return [a for a in self.axes if route.get(a.knob.name) != other.get(a.knob.name)]

    def prune(self, kept: list[Axis], simpler: Route) -> Search:
        """Set knobs of the best route as `simpler` has them, wherever that costs nothing."""

        def without(axes: Iterable[Axis]) -> Route:
            return _apply(self.best, ((a, simpler.get(a.knob.name, a.knob.default)) for a in axes))

        fastest, size = self.best, math.ceil(len(kept) / _MOST_CHUNKS)
        while kept and self.rank(fastest) < math.inf:
            bound = self.rank(fastest) * math.exp(_LONE_EFFECT if size == 1 else _GROUP_EFFECT)
            if self.rank(without(kept)) <= bound:  # Known already, at no cost.
                self.best = without(kept)
                return
            chunks = [kept[start : start + size] for start in range(0, len(kept), size)]
            idle = yield from self.within(bound, chunks, [without(chunk) for chunk in chunks])
            if not idle and size == 1:
                return
            if idle:
                together = [axis for chunk in idle for axis in chunk]
                is_idle_too = yield from self.within(bound, [together], [without(together)])
                dropped = together if is_idle_too else idle[0]
                self.best = without(dropped)
                kept = [axis for axis in kept if axis not in dropped]
            size = math.ceil(size / 2)

    def within(
        self, bound: float, chunks: list[list[Axis]], routes: list[Route]
    ) -> Step[list[list[Axis]]]:
        """The chunks whose routes cost no more than the bound, cheapest first."""
        self.outcomes.update(zip(routes, (yield routes), strict=True))
        ranked = sorted(zip(map(self.rank, routes), chunks, strict=True), key=lambda pair: pair[0])
        return [chunk for rank, chunk in ranked if rank <= bound]


def _spread(axis: Axis) -> list[str]:
    """All of an axis's values, or an even selection from a long one."""
    if len(axis) <= _MOST_VALUES:
        return list(axis)
    return [axis[step * (len(axis) - 1) // (_MOST_VALUES - 1)] for step in range(_MOST_VALUES)]


def _apply(route: Route, changes: Iterable[Change]) -> Route:
    for axis, value in changes:
        route = axis.set(route, value)
    return route
