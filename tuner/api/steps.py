"""The steps from the default route to a winner, whose gains multiply to its speed-up."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from routetune.routes.build_variance import BuildVariance
from routetune.routes.route import DEFAULT_ROUTE, Route
from routetune.search import threads
from routetune.storage.sweep_record import Finals
from routetune.storage.trial_record import Trial, by_route


@dataclass(frozen=True)
class Step:
    """Knobs added to those of the steps before: several, where no finalist tells them apart."""

    route: dict[str, str]
    speedup: float | None = None
    """None if the route before could not be timed."""
    trials: list[int] | None = None
    """Without the changes and with them, if both are trials."""
    is_luck: bool = False
    """Whether build variance explains it."""


def steps_to(winner: Trial, trials: Sequence[Trial], finals: Finals) -> list[Step]:
    """The way to the winner through the finalists. Each step is the smallest, then the fastest."""
    if not winner.route:
        return []
    if finals.speedup is None:
        return [Step(dict(winner.route))]
    if finals.build_variance:
        return _beyond_variance(winner.route, finals.build_variance, finals.speedup.estimate)
    ids = {route: t.id for route, t in by_route(trials).items() if finals.finalist(t.id)}
    gains = _gains(winner.route, ids, finals)
    steps, here = [], DEFAULT_ROUTE
    while further := [route for route in gains if route.items() > here.items()]:
        there = min(further, key=lambda route: (len(route), -gains[route]))
        pair = [ids[here], ids[there]] if here in ids and there in ids else None
        steps.append(Step(dict(there.without(*here)), gains[there] / gains[here], pair))
        here = there
    return steps


def _gains(winner: Route, ids: Mapping[Route, int], finals: Finals) -> dict[Route, float]:
    """The speed-up of each route on the way that the finals timed. A thread count comes last."""
    assert finals.speedup is not None
    by_id = {each.id: each.speedup.estimate for each in finals.finalists if each.speedup}
    known = {winner: finals.speedup.estimate}
    last = winner
    if finals.thread_gains:
        last = winner.without(threads.KNOB)
        known[last] = finals.speedup.estimate / finals.thread_gains.from_threads.estimate
    between = {route: by_id[id] for route, id in ids.items() if route.items() < last.items()}
    return between | known | {DEFAULT_ROUTE: 1.0}


def _beyond_variance(winner: Route, variance: BuildVariance, speedup: float) -> list[Step]:
    """Each change that stands out from the spread between builds, and then all the rest as one."""
    steps = [Step({each.knob: each.value}, each.speedup) for each in variance.credits]
    rest = winner.without(*(each.knob for each in variance.credits))
    left = speedup / math.prod(each.speedup for each in variance.credits)
    is_chance = not rest or (variance.is_measured and variance.explains(left))
    return [*steps, Step(dict(rest), left, is_luck=is_chance)]
