"""Starts from the route that usually wins, for models whose every trial takes seconds.

The knobs say which of their values are likely. That route is tried first, then the other likely
precisions, and their repairs. The remaining precisions follow, then each other change singly, and
run settings last. A search that is cut short has therefore seen the large gains.
"""

import math
from collections.abc import Iterable, Sequence
from functools import partial

from routetune.routes.knobs import Stage
from routetune.routes.route import Route
from routetune.routes.space import Axis, Product, Space
from routetune.routes.strategies.base import Outcome, Search, Step, Strategy
from routetune.routes.strategies.repairing import is_worth_a_repair, repaired

# Other settings of a precision are worth a repair of their own below this share of its loss.
_CLEARLY_LESS_LOSS = 0.5
_LEAST_GAIN = 1.01


class _Likeliest:
    """The search of one product. `best` is the best route that it has measured."""

    def __init__(self, product: Product, *, repairs: bool) -> None:
        self.axes = [axis for axis in product.axes if len(axis) > 1]
        self.precision = next((a for a in self.axes if a.knob.name == "precision"), None)
        self.likely_count = max(1, len(self.precision.knob.likely) if self.precision else 0)
        self.start = self.best = product.start
        self.repairs = repairs
        self.is_settled = False
        """Whether the likeliest route passed the gate, and was the faster."""
        self.outcomes: dict[Route, Outcome] = {}

    def search(self) -> Search:
        others = [axis for axis in self.axes if axis is not self.precision]
        switches = [axis for axis in others if axis.knob.likely and not axis.knob.only_with]
        base = yield from self.try_likely(switches)
        routes = self.in_each_precision(base)
        self.is_settled = self.best == routes[0]
        routes[1:] = [r for r in routes[1:] if not self.is_superseded(self.precision, r)]
        for some in (routes[: self.likely_count], routes):
            yield from self.measure(some)
            for route in some:
                yield from self.repair(route)
        for route in routes:
            yield from self.retune(route)
        yield from self.change_singly([a for a in others if a.knob.stage is not Stage.RUN])
        yield from self.change_singly([a for a in others if a.knob.stage is Stage.RUN])

    def try_likely(self, switches: Sequence[Axis]) -> Step[Route]:
        """Return the route with those of the likely rewrites that keep within the gate."""
        base = _likely(self.start, switches)
        likely = self.in_each_precision(base)[: self.likely_count]
        yield from self.measure([self.start, likely[0]])
        if not self.outcomes[likely[0]].eligible:
            yield from self.measure([*likely, base])
        if any(self.rank(route) < math.inf for route in (*likely, base)):
            return base
        exact = _likely(self.start, [axis for axis in switches if axis.knob.exact])
        yield from self.measure([exact])
        return exact if self.outcomes[exact].eligible else self.start

    def in_each_precision(self, base: Route) -> list[Route]:
        """The likeliest comes first, and each has the likely values of its own settings."""
        axis = self.precision
        if axis is None:
            return [base]
        values = dict.fromkeys([*(v for v in axis.knob.likely if v in list(axis)), *axis])
        rest = base.without("precision")
        routes = [Route({**axis.set(Route(), value), **rest}) for value in values]
        return [_likely(route, self.settings_of(route)) for route in routes]

    def settings_of(self, route: Route) -> list[Axis]:
        """The knobs that act only in this route's precision."""
        return [axis for axis in self.axes if route.get("precision") in axis.knob.only_with]

    def is_superseded(self, axis: Axis | None, route: Route) -> bool:
        """Whether the route's value of that knob is not worth a trial any more."""
        if axis is None or not self.is_settled:
            return False
        return route.get(axis.knob.name, axis.knob.default) in axis.knob.superseded

    def could_win(self, route: Route) -> bool:
        """Whether it failed the gate, and is fast enough to be worth more work."""
        axis, best = self.precision, self.rank(self.best)
        return axis is not None and is_worth_a_repair(axis.knob, route, self.outcomes[route], best)

    def repair(self, route: Route) -> Search:
        if self.repairs and self.precision and self.could_win(route):
            yield from self.measure([repaired(self.precision.knob, route)])

    def retune(self, route: Route) -> Search:
        """Another calibration may pass where this one needed a repair."""
        if not self.could_win(route):
            return
        variants = [variant for _, _, variant in _single_changes(route, self.settings_of(route))]
        yield from self.measure(variants)
        losses = {r: loss for r in (route, *variants) if (loss := self.outcomes[r].loss)}
        nearest = min(losses, key=losses.__getitem__, default=route)
        if route in losses and losses[nearest] < _CLEARLY_LESS_LOSS * losses[route]:
            yield from self.repair(nearest)

    def change_singly(self, axes: Sequence[Axis]) -> Search:
        """Try each change on the best route, and then all together that helped."""
        base = self.best
        # A precision's own settings cost time only where they are on.
        is_plain = self.precision and base.get("precision") in self.precision.knob.repairs
        axes = [a for a in axes if not a.knob.only_with or (is_plain and a.knob.name in base)]
        changes = _single_changes(base, sorted(axes, key=lambda axis: bool(axis.knob.likely)))
        changes = [change for change in changes if not self.is_superseded(change[0], change[2])]
        yield from self.measure([route for _, _, route in changes])
        combined = base
        for axis, value, route in sorted(changes, key=lambda c: self.rank(c[2]), reverse=True):
            if self.rank(route) * _LEAST_GAIN < self.rank(base):
                combined = axis.set(combined, value)
        yield from self.measure([combined])

    def measure(self, routes: Sequence[Route]) -> Search:
        if new := [route for route in dict.fromkeys(routes) if route not in self.outcomes]:
            self.outcomes.update(zip(new, (yield new), strict=True))
            self.best = min([self.best, *new], key=self.rank)

    def rank(self, route: Route) -> float:
        return self.outcomes.get(route, Outcome()).rank


def _likely(route: Route, axes: Iterable[Axis]) -> Route:
    for axis in axes:
        route = axis.set(route, next((v for v in axis.knob.likely if v in list(axis)), axis.start))
    return route


def _single_changes(route: Route, axes: Iterable[Axis]) -> list[tuple[Axis, str, Route]]:
    changes = ((axis, value, axis.set(route, value)) for axis in axes for value in axis)
    return [change for change in changes if change[2] != route]


def _search(space: Space, seed: int, *, repairs: bool = False) -> Search:
    for product in space.products:
        yield from _Likeliest(product, repairs=repairs).search()


STRATEGY = Strategy(_search, search_with_repairs=partial(_search, repairs=True))
