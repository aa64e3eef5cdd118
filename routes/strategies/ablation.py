"""Starts from fp16 with the rewrites that usually help a GPU, and takes each away in turn.

Rewrites help each other, and some get fp16 past a wrongly compiled kernel, so each is judged in the
company of the rest. The first batch already holds the likely winner, with kernels and without.
Most trials go to whichever leads. Other precisions come next, and the builder's knobs last, by
group testing. If a kernel that runs the whole model wins there, only its precision is varied.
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
# Taking rewrites away seldom gains a plain route as much as this.
_CLEAR_LEAD = 1.1
_FLOATS = ("fp16", "bf16", "fp32")


class _Ablation:
    """The search of one product, which has fp16 among its precisions."""

    def __init__(self, product: Product, precision: Axis, *, repairs: bool) -> None:
        self.product = product
        self.precision = precision
        switches = [a for a in product.axes if a.knob.takes_sites and set(a) == {"off", "on"}]
        self.rewrites = [axis for axis in switches if not axis.knob.is_kernel]
        self.wholes = [axis for axis in switches if axis.knob.takes_all]
        self.kernels = [a for a in switches if a.knob.is_kernel and a not in self.wholes]
        self.repairs = repairs
        self.outcomes: dict[Route, Outcome] = {}

    def search(self, seed: int) -> Search:
        plain = self.precision.set(self.product.start, "fp16")
        full = _toggled(plain, (axis for axis in self.rewrites if axis.knob.usually_helps))
        wholes = {self.with_kernels(plain, [axis]): axis.knob for axis in self.wholes}
        first = [self.product.start, *wholes, full, plain, *self.kernel_starts(full)]
        yield from self.measure(first)
        best = min(first, key=self.promise)
        if best in wholes and self.outcomes[best].eligible:
            taken = [value for value in self.precision if value in wholes[best].only_with]
            yield from self.measure([self.precision.set(best, value) for value in taken])
            return
        if not self.all_failed_alike():
            yield from self.tune_the_graph(full, plain)
        yield from self.tune_the_builder(seed)

    def tune_the_graph(self, full: Route, plain: Route) -> Search:
        base = yield from self.first_base(full, plain)
        if not self.outcomes[base].eligible:
            yield from self.repair(base)
        starts = self.kernel_starts(base)
        yield from self.measure(starts)
        lead = min(starts, key=self.promise, default=None)
        if lead is not None and self.outcomes[lead].rank * _CLEAR_LEAD < self.best_cost(base):
            yield from self.follow_kernels(lead, base)
            return
        fastest = yield from self.settle(base, self.rewrites)
        if self.kernels and self.outcomes[fastest].cost is not None:
            yield from self.add_kernels(fastest)

    def follow_kernels(self, lead: Route, base: Route) -> Search:
        """Vary the route with kernels. The plain one, which a plan needs, is only added to."""
        decided = {
            n for axis in self.kernels if axis.knob.name in lead for n in axis.knob.goes_with
        }
        axes = [*self.kernels, *(axis for axis in self.rewrites if axis.knob.name not in decided)]
        untried = [axis for axis in self.rewrites if axis.knob.name not in base]
        singles = [*(_toggled(lead, [a]) for a in axes), *(_toggled(base, [a]) for a in untried)]
        yield from self.measure(singles)
        yield from self.settle(lead, axes)
        yield from self.settle(base, untried)

    def add_kernels(self, plain: Route) -> Search:
        """Each cut costs time, so a kernel that loses alone may win with the rest. Try both."""
        alone = (self.with_kernels(plain, [axis]) for axis in self.kernels)
        starts = [*self.kernel_starts(plain), *alone]
        yield from self.measure(starts)
        best = min(starts, key=self.promise)
        cost = self.outcomes[best].cost
        if cost is not None and cost < self.best_cost(plain) * _CLEAR_LEAD:
            yield from self.settle(best, self.kernels)

    def settle(self, base: Route, axes: Sequence[Axis]) -> Step[Route]:
        """Vary these switches, and then the precision. Return the fastest fp16 route."""
        fastest = yield from self.vary(base, axes)
        yield from self.repair(fastest)
        yield from self.try_other_precisions(fastest)
        return fastest

    def kernel_starts(self, route: Route) -> list[Route]:
        """The route with the kernels that usually help, and with all."""
        likely = [axis for axis in self.kernels if axis.knob.usually_helps]
        return [self.with_kernels(route, axes) for axes in (likely, self.kernels) if axes]

    def with_kernels(self, route: Route, kernels: Sequence[Axis]) -> Route:
        values = {name: v for axis in kernels for name, v in axis.knob.goes_with.items()}
        for axis in self.rewrites:
            route = axis.set(route, values[axis.knob.name]) if axis.knob.name in values else route
        return _toggled(route, kernels)

    def has_kernels(self, route: Route) -> bool:
        return any(axis.knob.name in route for axis in (*self.kernels, *self.wholes))

    def promise(self, route: Route) -> tuple[float, float]:
        """Those that passed come first, and then those that a repair may save."""
        return self.outcomes[route].rank, self.outcomes[route].cost or math.inf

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
        if self.repairs and is_worth_a_repair(
            knob, route, self.outcomes[route], self.best_cost(route)
        ):
            yield from self.measure([repaired(knob, route)])

    def try_other_precisions(self, fastest: Route) -> Search:
        """bf16 and fp32 run no faster than fp16, so they are tried only where it needs repair."""
        if self.has_kernels(fastest):
            spared: Sequence[str] = _FLOATS
        else:
            floats = _FLOATS if self.outcomes[fastest].eligible else ("fp16",)
            spared = (*floats, *self.precision.knob.only_in_kernels)
        routes = [self.precision.set(fastest, v) for v in self.precision if v not in spared]
        yield from self.measure(routes)
        for route in sorted(routes, key=lambda each: self.outcomes[each].cost or math.inf):
            yield from self.repair(route)

    def tune_the_builder(self, seed: int) -> Search:
        best = min(self.outcomes, key=lambda route: self.outcomes[route].rank)
        settled = [self.precision, *self.rewrites, *self.kernels, *self.wholes]
        rest = [axis for axis in self.product.axes if axis not in settled]
        if Product(tuple(rest)).count > 1:
            held = [Axis(a.knob, (best.get(a.knob.name, a.knob.default),)) for a in settled]
            search = GroupTesting(Product((*held, *rest)), seed).search()
            yield from without_shared_failures(search)

    def best_cost(self, like: Route) -> float:
        """Of all routes if this one has kernels, and else of the plain ones."""
        rivals = (r for r in self.outcomes if self.has_kernels(like) or not self.has_kernels(r))
        return min(self.outcomes[route].rank for route in rivals)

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
