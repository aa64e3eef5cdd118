"""The steps from the default route to a winner, whose gains multiply to its speed-up."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

from routetune.routes.build_variance import BuildVariance
from routetune.routes.route import DEFAULT_ROUTE, Route
from routetune.storage.trial_record import Trial, by_route

Step = dict[str, Any]


def _step(
    changes: Mapping[str, str], speedup: float | None = None, trials: list[int] | None = None
) -> Step:
    """Knobs added to those of the steps before. It has several where none was timed alone.

    The `trials` are without the changes and with them, if the route before could be timed.
    """
    return {"route": dict(changes), "speedup": speedup, "trials": trials, "is_luck": False}


def steps_beyond_variance(winner: Route, variance: BuildVariance, speedup: float) -> list[Step]:
    """Each change that stands out from the spread between builds, and then all the rest as one."""
    steps = [_step({each.knob: each.value}, each.speedup) for each in variance.credits]
    rest = winner.without(*(each.knob for each in variance.credits))
    left = speedup / math.prod(each.speedup for each in variance.credits)
    is_chance = not rest or (variance.is_measured and variance.explains(left))
    if winner:
        steps.append(_step(rest, left) | {"is_luck": is_chance})
    return steps


def steps_to(winner: Trial, trials: Sequence[Trial], costs: Mapping[int, float]) -> list[Step]:
    """The way to the winner through timed routes. Each step is the smallest, then the fastest."""
    if not winner.route:
        return []
    on_the_way = {
        route: trial.id
        for route, trial in by_route(trials).items()
        if trial.id in costs and route.items() <= winner.route.items()
    }
    steps = []
    here = DEFAULT_ROUTE
    while further := [route for route in on_the_way if route.items() > here.items()]:
        there = min(further, key=lambda route: (len(route), costs[on_the_way[route]]))
        changes = there.without(*here)
        if here in on_the_way:
            before, after = on_the_way[here], on_the_way[there]
            steps.append(_step(changes, costs[before] / costs[after], [before, after]))
        else:
            steps.append(_step(changes))
        here = there
    return steps
