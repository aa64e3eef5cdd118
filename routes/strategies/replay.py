"""Runs a search with no device behind it."""

from collections.abc import Callable

from routetune.routes.route import Route
from routetune.routes.strategies.base import Outcome, Search, drive


def replay(
    search: Search, device: Callable[[Route], Outcome], most: int | None = None
) -> dict[Route, Outcome]:
    """Return the routes that a sweep would build, in order, the default first."""
    tried = {Route(): device(Route())}

    def answer(routes: list[Route]) -> list[Outcome] | None:
        for route in routes:
            if route not in tried:
                if len(tried) == most:
                    return None
                tried[route] = device(route)
        return [tried[route] for route in routes]

    drive(search, answer)
    return tried
