"""What each of a winner's knobs is worth, with the others in place. These do not multiply."""

from collections.abc import Sequence
from typing import Any

from routetune.routes.build_variance import BuildVariance
from routetune.storage.trial_record import Trial, by_route


def _contribution(
    knob: str, value: str, speedup: float | None = None, trials: list[int] | None = None
) -> dict[str, Any]:
    """One knob's speed-up, if two `trials` differ in it alone: without it, and with it."""
    return {"knob": knob, "value": value, "speedup": speedup, "trials": trials}


def beyond_variance(winner: Trial, variance: BuildVariance) -> list[dict[str, Any]]:
    """Where builds do not repeat, two trials tell little. Only a credited knob has a speed-up."""
    credited = [_contribution(each.knob, each.value, each.speedup) for each in variance.credits]
    rest = winner.route.without(*(each.knob for each in variance.credits))
    return credited + [_contribution(knob, value) for knob, value in rest.items()]


def contributions(winner: Trial, trials: Sequence[Trial]) -> list[dict[str, Any]]:
    """One for each knob, from the pair of trials nearest to the winner. The largest comes first."""
    if not winner.route:
        return []
    timed = {route: trial for route, trial in by_route(trials).items() if trial.cost}
    found = []
    for knob, value in winner.route.items():
        paired = [r for r in timed if r.get(knob) == value and r.without(knob) in timed]
        if not paired:
            found.append(_contribution(knob, value))
            continue
        nearest = min(paired, key=lambda route: len(route.items() ^ winner.route.items()))
        before, after = timed[nearest.without(knob)], timed[nearest]
        assert before.cost and after.cost
        found.append(_contribution(knob, value, before.cost / after.cost, [before.id, after.id]))
    return sorted(found, key=lambda each: -(each["speedup"] or 0))
