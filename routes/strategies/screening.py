"""Group screening, for spaces where most knobs do nothing.

Each build changes many knobs at once. A group that leaves the cost alone clears all its members.
Any other is halved until the changes that help, hurt or break stand alone. Effects are logarithms
of cost ratios and taken to add up, so one half's effect follows from the other's without a build.
Whatever that assumption suggests is then built, and only measured routes become the best.
"""

import math
import random
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from routetune.routes.route import Route
from routetune.routes.space import Axis, Product
from routetune.routes.strategies.base import Outcome, Search, Step

_FIRST_PASS_GROUPS = 20
_LATER_GROUP_SIZE = 16
_MOST_PASSES = 3
_MOST_VALUES = 8
# A smaller effect than this is taken for noise. A lone change needs less: trying it is cheap.
_GROUP_EFFECT = 0.012
_LONE_EFFECT = 0.004

Change = tuple[Axis, str]


@dataclass(frozen=True)
class _Group:
    changes: Sequence[Change]
    effect: float | None
    """Negative is faster. None if it could not be timed."""
    sound: bool
    """Whether it passed the gate."""

    @property
    def helps(self) -> bool:
        bound = _LONE_EFFECT if len(self.changes) == 1 else _GROUP_EFFECT
        return self.effect is not None and self.effect < -bound

    @property
    def inert(self) -> bool:
        return self.effect is not None and not self.helps and self.effect < _GROUP_EFFECT


class Screening:
    def __init__(self, product: Product, seed: int) -> None:
        self.axes = {axis.knob.name: axis for axis in product.axes if len(axis) > 1}
        self.random = random.Random(seed)
        self.best = product.start
        self.heard: dict[Route, Outcome] = {}

    def search(self) -> Search:
        leading = [axis for axis in self.axes.values() if axis.knob.leading]
        for axis in leading:
            yield from self.measure([axis.set(self.best, value) for value in axis])
        changes = [
            (axis, value)
            for axis in self.axes.values()
            if not axis.knob.leading
            for value in _spread(axis)
            if value != axis.start
        ]
        groups = _FIRST_PASS_GROUPS
        for _ in range(_MOST_PASSES):
            # A later pass deals the inert changes anew onto a better base, to find interactions.
            before = self.best
            changes = yield from self.screen(changes, groups)
            yield from self.prune()
            if self.best == before:
                return
            groups = math.ceil(len(changes) / _LATER_GROUP_SIZE)

    def measure(self, routes: list[Route]) -> Step[list[Outcome]]:
        outcomes = yield routes
        self.heard.update(zip(routes, outcomes, strict=True))
        self.best = min([self.best, *routes], key=self.rank)
        return outcomes

    def rank(self, route: Route) -> float:
        return self.heard.get(route, Outcome()).rank

    def screen(self, changes: list[Change], count: int) -> Step[list[Change]]:
        """Find and combine the changes that help. Return those that did nothing."""
        base = self.best
        groups = yield from self.test(base, self.deal(changes, count))
        if any(group.helps and len(group.changes) > 1 for group in groups):
            # Whole groups keep the pairs that only help together, which halving would part.
            yield from self.measure([_combine(base, groups)])
        while True:
            unresolved = [g for g in groups if len(g.changes) > 1 and not g.inert]
            promising = [group for group in unresolved if group.helps]
            if not promising:
                yield from self.try_together(base, [g for g in groups if len(g.changes) == 1])
            if not unresolved:
                return [c for group in groups if group.inert and group.sound for c in group.changes]
            halved = promising or unresolved
            groups = [g for g in groups if g not in halved] + (yield from self.halve(base, halved))

    def deal(self, changes: list[Change], count: int) -> list[Sequence[Change]]:
        """Share the changes out at random, with no two values of one knob in a group."""
        by_knob: dict[str, list[Change]] = {}
        for change in changes:
            by_knob.setdefault(change[0].knob.name, []).append(change)
        hands = list(by_knob.values())
        self.random.shuffle(hands)
        count = min(len(changes), max([count, *map(len, hands)]))
        dealt = [change for hand in hands for change in hand]
        return [dealt[start::count] for start in range(count)]

    def test(self, base: Route, sets: list[Sequence[Change]]) -> Step[list[_Group]]:
        origin, *outcomes = yield from self.measure([base, *(_apply(base, s) for s in sets)])
        groups = []
        for changes, outcome in zip(sets, outcomes, strict=True):
            effect = None
            if outcome.eligible and not origin.eligible:
                effect = -1.0  # Mending a base that cannot win counts as a large gain.
            elif outcome.cost and origin.cost:
                effect = math.log(outcome.cost / origin.cost)
            elif not origin.eligible:
                effect = 0.0
            groups.append(_Group(changes, effect, outcome.eligible))
        return groups

    def halve(self, base: Route, groups: list[_Group]) -> Step[list[_Group]]:
        lefts = yield from self.test(base, [g.changes[: len(g.changes) // 2] for g in groups])
        rights, unknown = [], []
        for group, left in zip(groups, lefts, strict=True):
            rest = group.changes[len(left.changes) :]
            if not left.sound or left.effect is None:
                unknown.append(rest)
            else:
                effect = None if group.effect is None else group.effect - left.effect
                rights.append(_Group(rest, effect, group.sound))
        return [*lefts, *rights, *(yield from self.test(base, unknown))]

    def try_together(self, base: Route, lone: list[_Group]) -> Search:
        """Build all that help as one route and, beside it, that route without each of them."""
        together = _combine(base, lone)
        if together not in self.heard:
            changed = [name for name in self.axes if together.get(name) != base.get(name)]
            lighter = [_combine(base, lone, skip=name) for name in changed]
            yield from self.measure([together, *(lighter if len(changed) <= _MOST_VALUES else ())])

    def prune(self) -> Search:
        """Drop from the best route every change that earns nothing."""
        kept = [axis for axis in self.axes.values() if axis.set(self.best, axis.start) != self.best]
        size = math.ceil(len(kept) / _MOST_VALUES)
        lean = self.best
        while kept and self.rank(lean) < math.inf:
            chunks = [kept[start : start + size] for start in range(0, len(kept), size)]
            yield from self.measure([_reset(lean, chunk) for chunk in chunks])
            bound = self.rank(self.best) * math.exp(_LONE_EFFECT)
            idle = [chunk for chunk in chunks if self.rank(_reset(lean, chunk)) <= bound]
            if idle:
                dropped = [axis for chunk in idle for axis in chunk]
                yield from self.measure([_reset(lean, dropped)])
                if self.rank(_reset(lean, dropped)) > bound:
                    dropped = idle[0]
                lean, kept = _reset(lean, dropped), [a for a in kept if a not in dropped]
            elif size == 1:
                break
            size = max(1, size // 2)
        if self.rank(lean) <= self.rank(self.best) * math.exp(_LONE_EFFECT):
            self.best = lean


def _spread(axis: Axis) -> list[str]:
    """All of an axis's values, or an even selection from a long one."""
    if len(axis) <= _MOST_VALUES:
        return list(axis)
    return [axis[step * (len(axis) - 1) // (_MOST_VALUES - 1)] for step in range(_MOST_VALUES)]


def _apply(route: Route, changes: Iterable[Change]) -> Route:
    for axis, value in changes:
        route = axis.set(route, value)
    return route


def _reset(route: Route, axes: Iterable[Axis]) -> Route:
    return _apply(route, ((axis, axis.start) for axis in axes))


def _combine(base: Route, groups: list[_Group], skip: str | None = None) -> Route:
    # The strongest goes last, so that it decides a knob which several of them set.
    helpful = sorted((g for g in groups if g.helps and g.sound), key=lambda g: -(g.effect or 0))
    return _apply(base, (c for group in helpful for c in group.changes if c[0].knob.name != skip))
