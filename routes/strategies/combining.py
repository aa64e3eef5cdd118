"""Chooses a route for each part of a model, among those that the parts' own sweeps found.

A route of the whole has each part's knobs under that part's name, as in `decoder.precision=fp16`.
"""

from collections.abc import Mapping, Sequence

from routetune.routes.route import Route
from routetune.routes.strategies.base import Search


def joined(routes: Mapping[str, Route]) -> Route:
    """The route of the whole. A part that is left out has its default route."""
    return Route(
        (f"{part}.{knob}", value) for part in sorted(routes) for knob, value in routes[part].items()
    )


def own_route(part: str, route: Route) -> Route:
    """One part's share of a route of the whole."""
    named = ((knob.partition("."), value) for knob, value in route.items())
    return Route((knob, value) for (name, _, knob), value in named if name == part)


def combinations(candidates: Mapping[str, Sequence[Route]]) -> Search:
    """Try the parts' first candidates together.

    If they fail, each part in turn takes its first that passes with those chosen so far.
    """
    if not all(candidates.values()):
        return
    (outcome,) = yield [joined({name: own[0] for name, own in candidates.items()})]
    if outcome.eligible:
        return
    chosen: dict[str, Route] = {}
    for name, own in candidates.items():
        for route in own:
            (outcome,) = yield [joined({**chosen, name: route})]
            if outcome.eligible:
                chosen[name] = route
                break
