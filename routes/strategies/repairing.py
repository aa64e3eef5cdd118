"""Follows a route that failed the gate with its self-repairing twin."""

import math
from dataclasses import replace

from routetune.routes.route import Route
from routetune.routes.strategies.base import Outcome, Search, Step

REPAIRED = {"fp16": "mixed", "int8": "mixed-int8", "fp8": "mixed-fp8"}
# A twin that gains less can still win, but the search goes on from the route that needs no repair.
_CLEAR_GAIN = 1.1


def with_repairs(search: Search) -> Search:
    """Wrap a search. It hears the twin's outcome in place of the failed route's."""
    repairs = _Repairs()
    try:
        batch = next(search)
        while True:
            batch = search.send((yield from repairs.answer(batch)))
    except StopIteration:
        return


class _Repairs:
    def __init__(self) -> None:
        self.best = self.plain_best = math.inf
        self.slowdown: dict[str, float] = {}
        """What the latest repair of each precision cost."""
        self.mended: dict[Route, Outcome] = {}

    def answer(self, batch: list[Route]) -> Step[list[Outcome]]:
        heard = dict(zip(batch, (yield batch), strict=True))
        self.plain_best = min([self.plain_best, *(outcome.rank for outcome in heard.values())])
        self.best = min(self.best, self.plain_best)
        broken = [r for r in heard if heard[r].inaccurate and r.get("precision") in REPAIRED]
        expected = {route: self.expected(route, heard[route]) for route in broken}
        if wanted := [r for r in broken if r not in self.mended and self.is_worth(r, expected[r])]:
            twins = [Route({**r, "precision": REPAIRED[r["precision"]]}) for r in wanted]
            for route, outcome in zip(wanted, (yield twins), strict=True):
                is_clear = outcome.eligible and outcome.rank * _CLEAR_GAIN < self.plain_best
                self.mended[route] = outcome if is_clear else heard[route]
                self.best = min(self.best, outcome.rank)
                if outcome.eligible and (before := heard[route].cost):
                    self.slowdown[route["precision"]] = max(1.0, outcome.rank / before)
        return [self.mended.get(route) or expected.get(route) or heard[route] for route in batch]

    def expected(self, route: Route, outcome: Outcome) -> Outcome:
        """With the cost that it would likely have once repaired."""
        slowdown = self.slowdown.get(route["precision"], 1.0)
        return replace(outcome, cost=outcome.cost and outcome.cost * slowdown)

    def is_worth(self, route: Route, expected: Outcome) -> bool:
        if expected.cost is None:  # An overflow leaves fp16 untimed, and is what a repair mends.
            return route["precision"] == "fp16"
        return expected.cost < self.best
