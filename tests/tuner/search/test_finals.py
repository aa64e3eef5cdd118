import random
from dataclasses import replace

import pytest

from routetune.evaluators.backends.results import Timing
from routetune.evaluators.gate.accuracy import Accuracy
from routetune.evaluators.passes.recipe import Recipe
from routetune.routes.route import Route
from routetune.search import finals
from routetune.search.interval import speedup, speedup_among, t_critical, typical
from routetune.search.objective import Objective
from routetune.search.race import Entrant, race
from routetune.storage.states import TrialState
from routetune.storage.trial_record import Trial

pytestmark = pytest.mark.usefixtures("full_finals")


def decide(
    levels, noise=0.0, seed=0, default=TrialState.ELIGIBLE, losses=(), requests=(), plans=()
):
    """Trial n changes n knobs. The machine drifts by 1% a round."""
    generator, costs = random.Random(seed), {id: [] for id in range(len(levels))}
    trials = [
        Trial(id, Route({str(k): "on" for k in range(id)}), TrialState.ELIGIBLE if id else default)
        for id in costs
    ]
    for id, loss in enumerate(losses):
        trials[id] = replace(trials[id], accuracy=Accuracy({"y": loss}))
    for id, count in enumerate(plans):
        trials[id] = replace(trials[id], plans=count)

    def play_until(rounds):
        for id, seen in costs.items():
            drifts = (1.01**number for number in range(len(seen), rounds))
            seen += [levels[id] * drift * generator.gauss(1, noise) for drift in drifts]
        return costs

    def request_costs():
        rounds = min(len(costs[0]), finals.MOST_REQUEST_ROUNDS)
        for id, seen in calls.items():
            seen += [requests[id] * generator.gauss(1, noise) for _ in range(len(seen), rounds)]
        return calls

    calls = {id: [] for id in range(len(requests))}
    return finals.hold(trials, play_until, request_costs=request_costs)


@pytest.mark.parametrize(
    ("levels", "requests", "verdict", "winner", "outrun"),
    [
        ([1, 0.5, 0.6], [9, 8, 4], "faster", 2, (0, 1)),
        ([1, 1.2], [9, 6], "faster", 1, (0,)),
        ([1, 0.5], [9, 12], "default_stands", 0, (1,)),
        ([1, 0.6, 0.5], [9, 9, 9], "faster", 2, ()),
        ([1, 0.6, 0.5], [9, 5, 5], "faster", 2, (0,)),
    ],
)
def test_the_users_call_decides_and_the_engines_order_its_ties(
    levels, requests, verdict, winner, outrun
):
    decision = decide(levels, requests=requests)
    assert (decision.verdict, decision.winner, decision.outrun) == (verdict, winner, outrun)
    gain = decision.request_speedups[winner].estimate
    assert gain == pytest.approx(requests[0] / requests[winner])


def test_noise_in_the_users_call_seldom_crowns_a_route_or_bars_a_faster_engine():
    def winners(levels):
        return [decide(levels, 0.03, seed, requests=[9] * 3).winner for seed in range(20)]

    assert winners([1, 1, 1]).count(0) >= 18
    assert winners([1, 1, 0.5]).count(2) >= 18


@pytest.mark.parametrize(
    ("levels", "verdict", "winner"),
    [
        ([1, 0.5], "faster", 1),
        ([1, 0.995], "default_stands", 0),
        ([1, 1.2], "default_stands", 0),
        ([1, 0.5, 0.498], "faster", 1),
        ([1, 0.5, 0.49], "faster", 2),
    ],
)
def test_a_gain_must_be_one_percent_and_a_tie_goes_to_the_simpler(levels, verdict, winner):
    decision = decide(levels)
    assert (decision.verdict, decision.winner) == (verdict, winner)
    assert decision.speedups[winner].estimate == pytest.approx(1 / levels[winner])


def test_a_tie_goes_to_the_engine_with_fewer_plans_however_long_its_route():
    assert decide([1, 0.5, 0.502], plans=[0, 26, 2]).winner == 2
    assert decide([1, 0.5, 0.502], plans=[0, 2, 0]).winner == 2
    assert decide([1, 0.48, 0.5], plans=[0, 26, 2]).winner == 1


@pytest.mark.parametrize(
    ("levels", "losses", "winner", "displaced"),
    [
        ([1, 0.5, 0.507], [0, 0.008, 0.001], 2, 1),
        ([1, 0.5, 0.515], [0, 0.008, 0.001], 1, None),
        ([1, 0.5, 0.507], [0, 0.008, 0.006], 1, None),
        ([1, 0.985], [0, 0.008], 0, 1),
        ([1, 0.985], [0, 1e-7], 1, None),
    ],
)
def test_within_two_percent_the_more_accurate_engine_wins(levels, losses, winner, displaced):
    decision = decide(levels, losses=losses)
    assert (decision.winner, decision.displaced) == (winner, displaced)


def test_a_large_lead_is_no_tie_however_noisy_the_rounds():
    decisions = (decide([1, 0.3, 0.2], noise=0.22, seed=seed) for seed in range(40))
    for decision in (each for each in decisions if each.speedups[2].is_real):
        best = max(each.estimate for each in decision.speedups.values())
        assert best < 1.05 * decision.speedups[decision.winner].estimate


def test_the_times_of_noisy_rounds_divide_to_the_speed_up():
    draw = random.Random(0).lognormvariate
    drifts = [draw(0, 0.4) for _ in range(12)]
    costs = {id: [ms * d * draw(0, 0.1) for d in drifts] for id, ms in enumerate((20, 10, 14))}
    usual = typical(costs)
    assert usual[0] / usual[1] == pytest.approx(speedup_among(costs, 0, 1).estimate)
    assert all(min(costs[id]) < usual[id] < max(costs[id]) for id in costs)
    pair = typical({id: costs[id] for id in (0, 1)})
    assert pair[0] / pair[1] == pytest.approx(speedup(costs[0], costs[1]).estimate)


def trial(id, cost, **options):
    route = Route({"mark": str(id), **options} if id else {})
    return Trial(id, route, TrialState.ELIGIBLE, recipe=Recipe(build_options=options), cost=cost)


def test_the_fastest_route_without_kernels_is_a_finalist_however_far_behind():
    with_kernels = [trial(id, 1 + id / 100, kernels="on") for id in (3, 4, 5)]
    trials = [trial(0, 4), trial(1, 3), trial(2, 2), *with_kernels]
    assert [each.id for each in finals.challengers(trials)] == [3, 2, 4]


def test_the_fastest_route_with_kernels_meets_the_others_at_the_users_call():
    trials = [trial(0, 4), trial(1, 1), trial(2, 1.2), trial(3, 2, kernels="on")]
    assert [each.id for each in finals.challengers(trials)] == [1]
    assert [each.id for each in finals.challengers(trials, on_requests=True)] == [1, 3, 2]


def test_a_default_that_fails_the_gate_cannot_win():
    decision = decide([1, 3], default=TrialState.INACCURATE)
    assert (decision.verdict, decision.winner) == ("default_ineligible", 1)
    assert decide([1], default=TrialState.INACCURATE).verdict == "none_eligible"


def test_noise_is_seldom_crowned_and_a_true_gain_is_found():
    assert sum(decide([1, 1, 1, 1], 0.03, seed).winner != 0 for seed in range(200)) <= 10
    assert sum(decide([1, 1, 0.97, 1], 0.02, seed).winner == 2 for seed in range(200)) >= 180


@pytest.mark.parametrize(("freedom", "t"), [(1, 12.706), (2, 4.303), (5, 2.571), (30, 2.042)])
def test_students_t(freedom, t):
    assert t_critical(0.05, freedom) == pytest.approx(t, abs=1e-3)


def test_the_interval_covers_the_truth_as_often_as_it_says():
    gauss = random.Random(0).gauss
    found = [speedup([gauss(2, 0.1) for _ in range(6)], [1] * 6) for _ in range(1000)]
    assert 930 < sum(each.low < 2 < each.high for each in found) < 970


def test_a_race_drops_clear_losers_and_corrects_for_drift():
    levels, gauss = {0: 2.0, 1: 1.0, 2: 1.001, 3: 5.0, 4: 1.1}, random.Random(0).gauss
    entrants = [Entrant(id) for id in (1, 2, 3, 4)]

    def stopwatch(id, window):
        return Timing([levels[id] * gauss(1, 0.005)], 1)

    costs = race(entrants, (Entrant(0), 4.0), stopwatch, Objective(), random.Random(0))
    close, _, hopeless, behind = (len(entrant.timings) for entrant in entrants)
    assert close > behind > hopeless == 1
    assert costs[3] == pytest.approx(10, rel=0.02)


def test_one_disturbed_timing_or_round_decides_nothing():
    times = {0: iter([1.0] * 99), 1: iter([5.0] + [0.5] * 99)}
    entrants = [Entrant(0), Entrant(1)]
    costs = race(
        entrants, None, lambda id, _: Timing([next(times[id])], 1), Objective(), random.Random(0)
    )
    assert costs[1] == 0.5
    assert speedup([2] * 6, [1, 1, 1, 1, 1, 3]).low == pytest.approx(2)


def test_an_engine_that_fails_at_its_second_timing_gets_no_cost():
    timings = {0: iter([Timing([1.0], 1)] * 99), 1: iter([Timing([5.0], 5), None])}
    entrants = [Entrant(0), Entrant(1)]
    costs = race(entrants, None, lambda id, _: next(timings[id]), Objective(), random.Random(0))
    assert costs == {0: 1.0}


def test_objectives():
    timing = Timing([1.0] * 98 + [9.0] * 2, elapsed_ms=50)
    assert [Objective(name).cost(timing) for name in ("latency", "p99", "throughput")] == [
        1,
        9,
        0.5,
    ]
    assert Objective("throughput").cost(timing, batch_ratio=2) == 0.25
