"""Gets fp16 past a wrongly compiled kernel with a rewrite, which costs far less than a repair."""

from collections.abc import Sequence

from routetune.routes.route import Route
from routetune.routes.strategies.base import Outcome, Search, Step, answered_by, try_all

_PLAIN_FP16 = Route({"precision": "fp16"})


def with_workarounds(search: Search, switches: Sequence[str]) -> Search:
    """Wrap a search. If plain fp16 fails, each of these knobs is tried with it, and all together.

    The fewest that pass are then added to every fp16 route, and the search hears those outcomes.
    """
    return answered_by(_Workarounds(switches).answer, search) if switches else search


class _Workarounds:
    """The knobs that are still to be tried, and those that fp16 was found to need."""

    def __init__(self, switches: Sequence[str]) -> None:
        self.untried = list(switches)
        self.needed: Route = Route()

    def answer(self, batch: list[Route]) -> Step[list[Outcome]]:
        outcomes: dict[Route, Outcome] = {}
        if self.untried and _PLAIN_FP16 in batch:
            # Its variants wait, since they would most likely fail as it does.
            first = [route for route in batch if route == _PLAIN_FP16 or not _is_fp16(route)]
            outcomes = yield from try_all(dict.fromkeys(first))
            if not outcomes[_PLAIN_FP16].eligible:
                outcomes |= yield from self.find()
            self.untried = []
        asked = [Route({**route, **self.needed}) if _is_fp16(route) else route for route in batch]
        outcomes |= yield from try_all([r for r in dict.fromkeys(asked) if r not in outcomes])
        return [outcomes[route] for route in asked]

    def find(self) -> Step[dict[Route, Outcome]]:
        choices = [*([name] for name in self.untried), self.untried]
        routes = (Route({**_PLAIN_FP16, **dict.fromkeys(names, "on")}) for names in choices)
        outcomes = yield from try_all(dict.fromkeys(routes))
        passed = [route for route, outcome in outcomes.items() if outcome.eligible]
        if passed:
            fewest = min(passed, key=lambda route: (len(route), outcomes[route].rank))
            self.needed = fewest.without("precision")
        return outcomes


def _is_fp16(route: Route) -> bool:
    return route.get("precision") in ("fp16", "mixed")
