"""Builds routes again after a short search, so that there is a spread to judge its gains by."""

from routetune.routes.build_variance import REBUILD, weigh
from routetune.routes.route import DEFAULT_ROUTE, Route
from routetune.routes.strategies.base import Outcome, Search, Step, answered_by

# More builds than this show the spread by themselves.
_FEW_BUILDS = 20
_AGAIN = ("2", "3")


def with_rebuilds(search: Search) -> Search:
    """The search, and then its best route and the default afresh, if that could tell anything."""
    outcomes: dict[Route, Outcome] = {}

    def answer(routes: list[Route]) -> Step[list[Outcome]]:
        answers = yield routes
        outcomes.update(zip(routes, answers, strict=True))
        return answers

    yield from answered_by(answer, search)
    yield from answer([DEFAULT_ROUTE])
    costs = {route: outcome.cost for route, outcome in outcomes.items() if outcome.cost}
    best = min(outcomes, key=lambda route: (outcomes[route].rank, len(route)))
    if not outcomes[best].eligible or len(costs) > _FEW_BUILDS or any(REBUILD in r for r in costs):
        return
    if len(weigh(best, costs).credits) < len(best):
        routes = (route for route in (best, DEFAULT_ROUTE) if route in costs)
        yield [Route({**route, REBUILD: number}) for route in routes for number in _AGAIN]
