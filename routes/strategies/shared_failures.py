"""Learns a failure once, where all the routes of one precision would share it."""

from collections import defaultdict

from routetune.routes.route import Route
from routetune.routes.strategies.base import Outcome, Search, Step, answered_by, try_all

# For fewer routes than this, trying all their changes at once would save nothing.
_FEWEST_TO_SPARE = 3


def without_shared_failures(search: Search) -> Search:
    """Wrap a search, so that each precision is first tried in its shortest route.

    If that fails, all the changes of the other routes are tried in one. If that fails in the same
    way, none of them helps, and the search is told so without their being built.
    """
    return answered_by(_Failures().answer, search)


class _Failures:
    """The outcome of the first route of each precision."""

    def __init__(self) -> None:
        self.first: dict[str | None, tuple[Route, Outcome]] = {}

    def answer(self, batch: list[Route]) -> Step[list[Outcome]]:
        by_precision = defaultdict(list)
        for route in dict.fromkeys(batch):
            by_precision[route.get("precision")].append(route)
        new = {p: min(routes, key=len) for p, routes in by_precision.items() if p not in self.first}
        outcomes = yield from try_all(new.values())
        self.first |= {precision: (route, outcomes[route]) for precision, route in new.items()}

        merged = {}
        for precision, routes in by_precision.items():
            first_route, first_outcome = self.first[precision]
            others = [route for route in routes if route != first_route]
            if first_outcome.failure and len(others) >= _FEWEST_TO_SPARE:
                merged[precision] = Route(change for route in others for change in route.items())
        outcomes |= yield from try_all(merged.values())
        for precision, route in merged.items():
            _, first_outcome = self.first[precision]
            if outcomes[route].failure == first_outcome.failure:
                outcomes = dict.fromkeys(by_precision[precision], first_outcome) | outcomes

        outcomes |= yield from try_all([route for route in batch if route not in outcomes])
        return [outcomes[route] for route in batch]
