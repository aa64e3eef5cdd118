"""Starts from fp16 with the rewrites that usually help a GPU, and takes each away in turn.

Rewrites help each other, and some get fp16 past a wrongly compiled kernel, so each is judged in the
company of the rest. The first batch already holds the likely winner. Other precisions come next,
then any kernels, and the builder's knobs last, by group testing.
"""

import math
from collections.abc import Iterable, Sequence
from functools import partial

from routetune.routes.route import Route
from routetune.routes.space import Axis, Product, Space
from routetune.routes.strategies.base import Outcome, Search, Step, Strategy
from routetune.routes.strategies.group_testing import GroupTesting
from routetune.routes.strategies.repairing import is_worth_a_repair, repaired
from routetune.routes.strategies.shared_failures import without_shared_failures

# A smaller effect than this is taken for noise.
_LEAST_EFFECT = 1.005
_FLOATS = ("fp16", "bf16", "fp32")


class _Ablation:
    """The search of one product, which has fp16 among its precisions."""

    def __init__(self, product: Product, precision: Axis, *, repairs: bool) -> None:
        self.product = product
        self.precision = precision
        switches = [a for a in product.axes if a.knob.takes_sites and set(a) == {"off", "on"}]
        self.rewrites = [axis for axis in switches if not axis.knob.is_kernel]
        self.kernels = [axis for axis in switches if axis.knob.is_kernel]
        self.repairs = repairs
        self.outcomes: dict[Route, Outcome] = {}

    def search(self, seed: int) -> Search:
        plain = self.precision.set(self.product.start, "fp16")
        full = _toggled(plain, (axis for axis in self.rewrites if axis.knob.usually_helps))
        yield from self.measure([self.product.start, full, plain])
        if not self.all_failed_alike():
            yield from self.tune_the_graph(full, plain)
        yield from self.tune_the_builder(seed)

    def tune_the_graph(self, full: Route, plain: Route) -> Search:
        base = yield from self.first_base(full, plain)
        if not self.outcomes[base].eligible:
            yield from self.repair(base)
        fastest = yield from self.vary(base, self.rewrites)
        yield from self.repair(fastest)
        yield from self.try_other_precisions(fastest)
        if self.kernels and self.outcomes[fastest].cost is not None:
            yield from self.add_kernels(fastest)

    def add_kernels(self, plain: Route) -> Search:
        """Each cut costs time, so a kernel that loses alone may win with the rest. Try both."""
        likely = [axis for axis in self.kernels if axis.knob.usually_helps]
        choices = [likely, *([axis] for axis in self.kernels)]
        starts = [self.with_kernels(plain, axes) for axes in choices if axes]
        yield from self.measure(starts)
        outcomes = {route: self.outcomes[route] for route in starts}
        best = min(
            starts, key=lambda route: (outcomes[route].rank, outcomes[route].cost or math.inf)
        )
        fastest = yield from self.vary(best, self.kernels)
        yield from self.repair(fastest)
        if any(axis.knob.name in fastest for axis in self.kernels):
            yield from self.try_other_precisions(fastest, spared=_FLOATS)

    def with_kernels(self, route: Route, kernels: Sequence[Axis]) -> Route:
        values = {name: v for axis in kernels for name, v in axis.knob.goes_with.items()}
        for axis in self.rewrites:
            route = axis.set(route, values[axis.knob.name]) if axis.knob.name in values else route
        return _toggled(route, kernels)

    def all_failed_alike(self) -> bool:
        """Whether neither precision nor the rewrites change a failure to build or to run."""
        outcomes = self.outcomes.values()
        causes = {None if each.inaccurate else each.failure for each in outcomes}
        return len(causes) == 1 and None not in causes

    def first_base(self, full: Route, plain: Route) -> Step[Route]:
        """The fp16 route to vary: one that passes, if a known workaround gives one."""
        candidates = [full, plain]
        if not any(self.outcomes[route].eligible for route in candidates):
            workarounds = [axis for axis in self.rewrites if axis.knob.workaround]
            choices = [*([axis] for axis in workarounds), workarounds]
            candidates += [_toggled(plain, axes) for axes in choices]
            yield from self.measure(candidates)
        best = min(candidates, key=lambda route: self.outcomes[route].rank)
        if self.outcomes[best].eligible:
            return best
        return full if self.outcomes[full].inaccurate else plain

    def vary(self, base: Route, axes: Sequence[Axis]) -> Step[Route]:
        """Toggle each switch, then all whose toggling gained. Return the fastest route.

        Around a base that fails the gate, speed alone decides, since a repair follows.
        """
        if self.outcomes[base].cost is None:
            return base
        must_pass = self.outcomes[base].eligible

        def cost(route: Route) -> float:
            outcome = self.outcomes[route]
            return outcome.rank if must_pass else outcome.cost or math.inf

        singles = [_toggled(base, [axis]) for axis in axes]
        yield from self.measure(singles)
        gaining, idle = [], []
        for axis, route in zip(axes, singles, strict=True):
            if cost(route) * _LEAST_EFFECT < cost(base):
                gaining.append(axis)
            elif axis.knob.name in base and cost(route) < cost(base) * _LEAST_EFFECT:
                idle.append(axis)
        # Two idle rewrites may each stand in for the other, so the longer route is built too.
        combined = [_toggled(base, [*gaining, *idle]), _toggled(base, gaining)]
        yield from self.measure(combined)
        if min(map(cost, combined)) > min(map(cost, [base, *singles])) * _LEAST_EFFECT:
            # Some of them clash, or break the engine together.
            combined += [_toggled(base, (a for a in gaining if a != each)) for each in gaining]
            yield from self.measure(combined)
        return min([*combined, base, *singles], key=cost)

    def repair(self, route: Route) -> Search:
        """Follow a route that failed with its repaired form, if that could win."""
        knob = self.precision.knob
        if self.repairs and is_worth_a_repair(knob, route, self.outcomes[route], self.best_cost()):
            yield from self.measure([repaired(knob, route)])

    def try_other_precisions(self, fastest: Route, spared: Sequence[str] = ("fp16",)) -> Search:
        """bf16 and fp32 run no faster than fp16, so they are tried only where it needs repair."""
        spared = _FLOATS if self.outcomes[fastest].eligible else spared
        routes = [self.precision.set(fastest, v) for v in self.precision if v not in spared]
        yield from self.measure(routes)
        for route in sorted(routes, key=lambda each: self.outcomes[each].cost or math.inf):
            yield from self.repair(route)

    def tune_the_builder(self, seed: int) -> Search:
        best = min(self.outcomes, key=lambda route: self.outcomes[route].rank)
        settled = [self.precision, *self.rewrites, *self.kernels]
        rest = [axis for axis in self.product.axes if axis not in settled]
        if Product(tuple(rest)).count > 1:
            held = [Axis(a.knob, (best.get(a.knob.name, a.knob.default),)) for a in settled]
            search = GroupTesting(Product((*held, *rest)), seed).search()
            yield from without_shared_failures(search)

    def best_cost(self) -> float:
        return min(outcome.rank for outcome in self.outcomes.values())

    def measure(self, routes: Sequence[Route]) -> Search:
        if new := [route for route in dict.fromkeys(routes) if route not in self.outcomes]:
            self.outcomes.update(zip(new, (yield new), strict=True))


def _toggled(route: Route, axes: Iterable[Axis]) -> Route:
    for axis in axes:
        route = axis.set(route, "off" if axis.knob.name in route else "on")
    return route


def _precision_with_fp16(product: Product) -> Axis | None:
    return next((a for a in product.axes if a.knob.name == "precision" and "fp16" in list(a)), None)


def suits(space: Space) -> bool:
    """Whether each of the space's products has fp16 to start from."""
    return all(_precision_with_fp16(product) is not None for product in space.products)


def _search(space: Space, seed: int, *, repairs: bool = False) -> Search:
    for product in space.products:
        precision = _precision_with_fp16(product)
        assert precision is not None
        yield from _Ablation(product, precision, repairs=repairs).search(seed)


STRATEGY = Strategy(
    _search,
    hand_over=lambda space: None if suits(space) else "auto",
    search_with_repairs=partial(_search, repairs=True),
)
