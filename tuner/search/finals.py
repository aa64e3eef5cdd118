"""Chooses the winner from fresh rounds, since the lowest of many screenings is biased low."""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial

from routetune.evaluators.backends.results import LEAST_GAIN, Speedup
from routetune.search import portable
from routetune.search.interval import ByRound, speedup_among, typical
from routetune.search.objective import Objective
from routetune.storage.sweep_record import Verdict
from routetune.storage.trial_record import DEFAULT_TRIAL, Trial

# The rounds after which the finals may end, and each one's part of the 5% risk.
LOOKS = {6: 0.005, 12: 0.005, 24: 0.015, 48: 0.025}
# Once a route has beaten the default, which of several close ones is best gets no more than this.
_MOST_ROUNDS_TO_ORDER = 12
# The user's own call takes several times as long to time as an engine.
MOST_REQUEST_ROUNDS = 12
_MOST_CHALLENGERS = 3
# With those that are called up later. Each one lengthens the rounds and widens the intervals.
MOST_CONTENDERS = 12
_NEAR_BEST = 1.02
# Losses must differ by this factor, and one be over the floor, to be more than chance and rounding.
_CLEARLY_MORE_ACCURATE = 2
_LOSS_FLOOR = 1e-4
_FAR_FROM_BEST = 1.10
# Screening times one shape, and the user's own call has many.
_FAR_AT_ONE_SHAPE = 1.30
# A route that screened this much slower than an eligible default route cannot beat it.
_HOPELESS = 1.03
# Among routes that all beat the default, a lead this large is no tie, however noisy the rounds.
_LARGE_LEAD = 1.05


@dataclass(frozen=True)
class Decision:
    """Who wins on the rounds played so far."""

    verdict: Verdict
    winner: int | None
    speedups: Mapping[int, Speedup]
    """Of each finalist over the default route, if that could be timed."""
    is_in_doubt: bool = False
    """Whether more rounds could well change the winner."""
    displaced: int | None = None
    """A trial that was up to 2% faster than the winner, and clearly less accurate."""
    request_speedups: Mapping[int, Speedup] = field(default_factory=dict)
    """As `speedups`, at the user's own call."""
    outrun: tuple[int, ...] = ()
    """The eligible finalists that lost at that call."""


def challengers(trials: Iterable[Trial], *, on_requests: bool = False) -> list[Trial]:
    """The trials that meet the default route in the finals.

    They are the fastest, which comes first, and the simplest and the most accurate of those that
    are nearly as fast. If one of those needs a bundle, so is the fastest that does not.
    Finals that are `on_requests` also take the fastest that needs one, however it screened.
    """
    eligible = sorted((trial for trial in trials if trial.is_eligible), key=_cost)
    if not eligible:
        return []
    lowest = _cost(eligible[0])
    bounds = [_HOPELESS * _cost(trial) for trial in eligible if trial.is_default]
    bound = min([(_FAR_AT_ONE_SHAPE if on_requests else _FAR_FROM_BEST) * lowest, *bounds])
    ranked = [trial for trial in eligible if not trial.is_default and _cost(trial) <= bound]
    near = [trial for trial in ranked if _cost(trial) <= _NEAR_BEST * lowest]
    simplest = sorted(near, key=_complexity)[:1]
    accurate = _more_accurate(near, eligible[0])[:1]
    plain = portable.fastest(eligible) if any(map(portable.bundle_only, near)) else None
    with_kernels = next(filter(portable.bundle_only, eligible), None) if on_requests else None
    by_need = (*ranked[:1], plain, with_kernels, *simplest, *accurate, *ranked[1:])
    chosen = {trial.id: trial for trial in by_need if trial and not trial.is_default}
    return list(chosen.values())[:_MOST_CHALLENGERS]


def screened_faster(trials: Iterable[Trial], than: Trial, objective: Objective) -> list[Trial]:
    """The eligible trials that screened faster than another, by enough to win, best first."""
    eligible = sorted((trial for trial in trials if trial.is_eligible), key=_cost)
    return [trial for trial in eligible if objective.screening_lead(trial, than) >= LEAST_GAIN]


def hold(
    finalists: Sequence[Trial],
    play_until: Callable[[int], ByRound],
    has_time_for: Callable[[int], bool] = lambda rounds: True,
    request_costs: Callable[[], ByRound] = dict,
) -> Decision:
    """Play more rounds for as long as the result is in doubt.

    `request_costs` are those of the user's own call in the rounds so far, if that is timed.
    """
    decision = Decision(Verdict.NONE_ELIGIBLE, None, {})
    if not any(trial.is_eligible for trial in finalists):
        return decision
    others = [trial for trial in finalists if not trial.is_default]
    for rounds, risk in LOOKS.items():
        if decision.winner is not None and not has_time_for(rounds):
            break
        # The risk is shared among the challengers too, so that their intervals hold together.
        costs, alpha = play_until(rounds), risk / max(1, len(others))
        if at_requests := request_costs():
            decision = _decide_by_requests(finalists, costs, at_requests, alpha)
        else:
            decision = _decide(finalists, costs, alpha)
        is_only_the_order = decision.winner != DEFAULT_TRIAL and rounds >= _MOST_ROUNDS_TO_ORDER
        if not decision.is_in_doubt or is_only_the_order:
            break
    return decision


def _decide_by_requests(
    finalists: Sequence[Trial], costs: ByRound, at_requests: ByRound, alpha: float
) -> Decision:
    """The user's own call decides. The engines' times order those that it cannot tell apart.

    Where decoding images takes all of that call's time, the faster engine still frees the device.
    """
    gain = partial(speedup_among, at_requests, alpha=alpha)
    ids = [trial.id for trial in finalists]
    eligible = [trial.id for trial in finalists if trial.is_eligible]
    over_default = {id: gain(DEFAULT_TRIAL, id) for id in ids} if DEFAULT_TRIAL in ids else {}
    faster = [id for id in eligible if DEFAULT_TRIAL in eligible and over_default[id].is_real]
    pool = faster or eligible
    best = [id for id in pool if not any(gain(id, other).is_real for other in pool)]
    outrun = tuple(id for id in eligible if id not in best)
    decision = _decide(finalists, costs, alpha, outrun)
    assert decision.winner is not None
    leads = (gain(decision.winner, id) for id in eligible)
    may_lose = any(lead.is_in_doubt and lead.estimate >= _LARGE_LEAD for lead in leads)
    goes_on = may_lose and len(at_requests[decision.winner]) < MOST_REQUEST_ROUNDS
    is_in_doubt = decision.is_in_doubt or goes_on
    return replace(decision, is_in_doubt=is_in_doubt, request_speedups=over_default, outrun=outrun)


def _decide(
    finalists: Sequence[Trial], costs: ByRound, alpha: float, outrun: Collection[int] = ()
) -> Decision:
    """Only a real gain displaces the default. A real or a large one displaces a simpler route."""
    default = next((trial for trial in finalists if trial.is_default), None)
    over_default = {}
    if default:
        over_default = {t.id: speedup_among(costs, default.id, t.id, alpha) for t in finalists}
    has_default = default is not None and default.is_eligible
    default_can_win = has_default and DEFAULT_TRIAL not in outrun
    finalists = [trial for trial in finalists if trial.id not in outrun]
    leader = default if default_can_win else None
    is_in_doubt = False
    others = [trial for trial in finalists if not trial.is_default]
    usual = typical(costs)
    others.sort(key=lambda trial: (_complexity(trial), usual[trial.id]))
    for trial in others:
        gains = [over_default[trial.id]] if default_can_win else []
        may_win = all(gain.is_real for gain in gains)
        if leader is not None:
            gains.append(speedup_among(costs, leader.id, trial.id, alpha))
        if all(gain.is_real for gain in gains):
            leader = trial
        elif all(gain.is_real or gain.is_in_doubt for gain in gains):
            is_in_doubt = True
            if may_win and gains[-1].estimate >= _LARGE_LEAD:
                leader = trial
    assert leader is not None
    close = [
        trial
        for trial in finalists
        if usual[trial.id] <= _NEAR_BEST * usual[leader.id]
        and (trial.is_default or not default_can_win or over_default[trial.id].is_real)
    ]
    winner = next(iter(_more_accurate(close, leader)), leader)
    if not has_default:
        verdict = Verdict.DEFAULT_INELIGIBLE
    else:
        verdict = Verdict.DEFAULT_STANDS if winner.is_default else Verdict.FASTER
    displaced = None if winner is leader else leader.id
    return Decision(verdict, winner.id, over_default, is_in_doubt, displaced)


def _more_accurate(trials: Iterable[Trial], than: Trial) -> list[Trial]:
    """The eligible trials that are clearly more accurate than another, the most so first."""
    if than.loss is None or than.loss < _LOSS_FLOOR:
        return []
    bound = than.loss / _CLEARLY_MORE_ACCURATE
    found = [t for t in trials if t.is_eligible and t.loss is not None and t.loss <= bound]
    return sorted(found, key=lambda trial: trial.loss or 0)


def _complexity(trial: Trial) -> tuple[int, int]:
    """Without one kernel, a route is shorter, but may have another plan in each block."""
    return trial.plans, len(trial.route)


def _cost(trial: Trial) -> float:
    assert trial.cost is not None
    return trial.cost
