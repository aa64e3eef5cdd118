"""Decides which failed routes to try again in the form of their precision that repairs itself."""

import math
from dataclasses import replace

from routetune.routes.knobs import Knob
from routetune.routes.route import Route
from routetune.routes.strategies.base import Outcome, Search, Step, answered_by

# A repair gives back some speed, so a route must be this far ahead to be worth one.
_WORTH_A_REPAIR = 1.05
# A repair that gains less can still win, but the search goes on from the route that needs none.
_CLEAR_GAIN = 1.1


def repaired(precision: Knob, route: Route) -> Route:
    """The route in the form of its precision that repairs itself."""
    return Route({**route, precision.name: precision.repairs[route[precision.name]]})


def is_worth_a_repair(precision: Knob, route: Route, outcome: Outcome, best: float) -> bool:
    """Whether the route failed in a way that a repair cures, and could then beat `best`."""
    value = route.get(precision.name)
    if value not in precision.repairs:
        return False
    # A fusion barrier can also get past a kernel that crashes or hangs, as some in fp16 do.
    is_fp16 = value == "fp16"
    if not (outcome.inaccurate or (outcome.broke_in_running and is_fp16)):
        return False
    if outcome.cost is None:  # An overflow leaves it untimed, so only its prior tells.
        return is_fp16 or value in precision.likely
    return outcome.cost * _WORTH_A_REPAIR < best


def with_repairs(search: Search, precision: Knob) -> Search:
    """Wrap a search. It hears the repaired route's outcome in place of the failed route's.

    Once a repair has clearly gained, later routes of that precision are only tried repaired.
    """
    return answered_by(_Repairs(precision).answer, search)


class _Repairs:
    """Follows failed routes with their repairs, and remembers what came of each."""

    def __init__(self, precision: Knob) -> None:
        self.precision = precision
        self.best = math.inf
        self.best_unrepaired = math.inf
        self.slowdown: dict[str, float] = {}
        """What the latest repair of each precision cost."""
        self.repaired: dict[Route, Outcome] = {}
        self.always_repaired: set[str] = set()
        self.passed_unrepaired: set[str | None] = set()

    def answer(self, batch: list[Route]) -> Step[list[Outcome]]:
        asked = [self.as_asked(route) for route in batch]
        outcomes = dict(zip(asked, (yield asked), strict=True))
        ranks = [outcomes[route].rank for route in batch if route in outcomes]
        self.best_unrepaired = min([self.best_unrepaired, *ranks])
        self.best = min([self.best, *(outcome.rank for outcome in outcomes.values())])
        self.passed_unrepaired |= {r.get("precision") for r in outcomes if outcomes[r].eligible}
        expected = {
            route: self.expected(route, outcome)
            for route, outcome in outcomes.items()
            if route.get("precision") in self.precision.repairs and not outcome.eligible
        }
        wanted = [route for route in expected if self.is_worth(route, expected[route])]
        if wanted:
            repairs = yield [repaired(self.precision, route) for route in wanted]
            for route, after in zip(wanted, repairs, strict=True):
                self.learn(route, outcomes[route], after)
        return [self.repaired.get(r) or expected.get(r) or outcomes[r] for r in asked]

    def as_asked(self, route: Route) -> Route:
        is_always = route.get("precision") in self.always_repaired
        return repaired(self.precision, route) if is_always else route

    def learn(self, route: Route, before: Outcome, after: Outcome) -> None:
        is_clear = after.rank * _CLEAR_GAIN < self.best_unrepaired
        self.repaired[route] = after if is_clear else before
        if is_clear:
            self.always_repaired.add(route["precision"])
        self.best = min(self.best, after.rank)
        if after.eligible and before.cost:
            self.slowdown[route["precision"]] = max(1.0, after.rank / before.cost)

    def expected(self, route: Route, outcome: Outcome) -> Outcome:
        """The outcome with the cost that it would likely have once repaired."""
        slowdown = self.slowdown.get(route["precision"], 1.0)
        return replace(outcome, cost=outcome.cost and outcome.cost * slowdown)

    def is_worth(self, route: Route, expected: Outcome) -> bool:
        if route["precision"] in self.passed_unrepaired and expected.cost is None:
            return False  # Its other knobs are what broke it.
        is_worth = is_worth_a_repair(self.precision, route, expected, self.best)
        return is_worth and route not in self.repaired
