"""Follows a route that failed the gate with the same route in a precision that repairs itself."""

import math
from dataclasses import replace

from routetune.routes.precisions import REPAIRED, repaired
from routetune.routes.route import Route
from routetune.routes.strategies.base import Outcome, Search, Step, answered_by

# A repair that gains less can still win, but the search goes on from the route that needs none.
_CLEAR_GAIN = 1.1


def with_repairs(search: Search) -> Search:
    """Wrap a search. It hears the repaired route's outcome in place of the failed route's.

    Once a repair has clearly gained, later routes of that precision are only tried repaired.
    """
    return answered_by(_Repairs().answer, search)


def _may_be_repaired(route: Route, outcome: Outcome) -> bool:
    """A fusion barrier can also get past a kernel that crashes or hangs, as some in fp16 do."""
    return outcome.inaccurate or (outcome.broke_in_running and route["precision"] == "fp16")


class _Repairs:
    """Decides which failed routes are worth a repair, and remembers what came of each."""

    def __init__(self) -> None:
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
            if route.get("precision") in REPAIRED and _may_be_repaired(route, outcome)
        }
        wanted = [route for route in expected if self.is_worth(route, expected[route])]
        if wanted:
            repairs = yield [repaired(route) for route in wanted]
            for route, after in zip(wanted, repairs, strict=True):
                self.learn(route, outcomes[route], after)
        return [self.repaired.get(r) or expected.get(r) or outcomes[r] for r in asked]

    def as_asked(self, route: Route) -> Route:
        return repaired(route) if route.get("precision") in self.always_repaired else route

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
        if route in self.repaired:
            return False
        if route["precision"] in self.passed_unrepaired:  # Its other knobs are what broke it.
            return expected.cost is not None and expected.cost * _CLEAR_GAIN < self.best
        if expected.cost is None:  # An overflow leaves fp16 untimed, and is what a repair is for.
            return route["precision"] == "fp16"
        return expected.cost < self.best
