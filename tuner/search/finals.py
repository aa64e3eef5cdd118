"""Chooses the winner from fresh rounds, since the lowest of many screenings is biased low."""

import statistics
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

from routetune.search.interval import Speedup, speedup
from routetune.storage.records import Status, Trial

# The rounds after which the finals may end, and each one's part of the 5% risk.
LOOKS = {6: 0.005, 12: 0.005, 24: 0.015, 48: 0.025}
# Once a route has beaten the default, which of several close ones is best gets no more than this.
_MOST_ROUNDS_TO_ORDER = 12
_MOST_CHALLENGERS = 3
_NEAR_BEST = 1.02
_FAR_FROM_BEST = 1.10
# A route that screened this much slower than an eligible default route cannot beat it.
_HOPELESS = 1.03

Costs = Mapping[int, Sequence[float]]
"""For each trial, its cost in each round so far."""


@dataclass(frozen=True)
class Decision:
    verdict: str
    winner: int | None
    speedups: Mapping[int, Speedup]
    """Of each finalist over the default route, if that could be timed."""


def challengers(trials: Sequence[Trial]) -> list[Trial]:
    """The fastest, and the simplest that is nearly as fast. The fastest comes first."""
    eligible = sorted((t for t in trials if t.status == Status.ELIGIBLE), key=_cost)
    if not eligible:
        return []
    bound = min(
        [_FAR_FROM_BEST * _cost(eligible[0]), *(_HOPELESS * _cost(t) for t in eligible if not t.id)]
    )
    ranked = [trial for trial in eligible if trial.id and _cost(trial) <= bound]
    near = [trial for trial in ranked if _cost(trial) <= _NEAR_BEST * _cost(eligible[0])]
    simplest = sorted(near, key=lambda trial: len(trial.route))[:1]
    chosen = {trial.id: trial for trial in (*ranked[:1], *simplest, *ranked[1:])}
    return list(chosen.values())[:_MOST_CHALLENGERS]


def hold(
    finalists: Sequence[Trial],
    play_until: Callable[[int], Costs],
    has_time_for: Callable[[int], bool] = lambda rounds: True,
) -> Decision:
    """Play more rounds for as long as the result is in doubt."""
    default = next((trial for trial in finalists if trial.id == 0), None)
    others = [trial for trial in finalists if trial.id]
    decision = Decision("none_eligible", None, {})
    for rounds, risk in (
        LOOKS.items() if any(t.status == Status.ELIGIBLE for t in finalists) else ()
    ):
        if decision.winner is not None and not has_time_for(rounds):
            break
        # The risk is shared among the challengers too, so that their intervals hold together.
        decision, in_doubt = _decide(
            default, others, play_until(rounds), risk / max(1, len(others))
        )
        if not in_doubt or (decision.winner != 0 and rounds >= _MOST_ROUNDS_TO_ORDER):
            break
    return decision


def _decide(
    default: Trial | None, others: Sequence[Trial], costs: Costs, alpha: float
) -> tuple[Decision, bool]:
    """A route displaces one nearer the default only by a gain that is real."""
    over_default = {
        t.id: speedup(costs[0], costs[t.id], alpha) for t in (default, *others) if default and t
    }
    stands = default is not None and default.status == Status.ELIGIBLE
    leader, in_doubt = default if stands else None, False
    for trial in sorted(
        others, key=lambda t: (len(t.route), statistics.geometric_mean(costs[t.id]))
    ):
        tests = [over_default[trial.id]] if stands else []
        if leader is not None:
            tests.append(speedup(costs[leader.id], costs[trial.id], alpha))
        if all(test.is_real for test in tests):
            leader = trial
        elif all(test.is_real or test.is_in_doubt for test in tests):
            in_doubt = True
    assert leader is not None
    verdict = "default_ineligible" if not stands else "faster" if leader.id else "default_stands"
    return Decision(verdict, leader.id, over_default), in_doubt


def _cost(trial: Trial) -> float:
    assert trial.cost is not None
    return trial.cost
