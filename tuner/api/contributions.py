"""What each of a winner's knobs is worth, with the others in place. These do not multiply."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from routetune.routes.build_variance import BuildVariance
from routetune.storage.trial_record import Trial, by_route


@dataclass(frozen=True)
class Contribution:
    """One knob's speed-up, from the screening times of two trials that differ in it alone."""

    knob: str
    value: str
    speedup: float | None = None
    """None if there are no two such trials."""
    trials: tuple[int, int] | None = None
    """Without it, and with it."""

    def to_json(self) -> dict[str, Any]:
        return {
            "knob": self.knob,
            "value": self.value,
            "speedup": self.speedup,
            "trials": list(self.trials) if self.trials else None,
        }


def beyond_variance(winner: Trial, variance: BuildVariance) -> list[Contribution]:
    """Where builds do not repeat, two trials tell little. Only a credited knob has a speed-up."""
    credited = [Contribution(each.knob, each.value, each.speedup) for each in variance.credits]
    rest = winner.route.without(*(each.knob for each in credited))
    return credited + [Contribution(knob, value) for knob, value in rest.items()]


def contributions(winner: Trial, trials: Sequence[Trial]) -> list[Contribution]:
    """One for each knob, from the pair of trials nearest to the winner. The largest comes first."""
    if not winner.route:
        return []
    timed = {route: trial for route, trial in by_route(trials).items() if trial.cost}
    found = []
    for knob, value in winner.route.items():
        paired = [r for r in timed if r.get(knob) == value and r.without(knob) in timed]
        if not paired:
            found.append(Contribution(knob, value))
            continue
        nearest = min(paired, key=lambda route: len(route.items() ^ winner.route.items()))
        before, after = timed[nearest.without(knob)], timed[nearest]
        assert before.cost and after.cost
        found.append(Contribution(knob, value, before.cost / after.cost, (before.id, after.id)))
    return sorted(found, key=lambda contribution: -(contribution.speedup or 0))
