import math
import random
from itertools import product

import pytest

from routetune.routes.build_variance import weigh
from routetune.routes.expression import parse
from routetune.routes.route import Route
from routetune.routes.strategies import start
from routetune.routes.strategies.base import Outcome, in_order
from routetune.routes.strategies.rebuilds import with_rebuilds
from routetune.routes.strategies.replay import replay
from support.knobs import CATALOG


def device(gains, seed=0, spread=0.02):
    chance = random.Random(seed)

    def build(route):
        cost = math.prod(gains.get(change, 1) for change in route.items())
        return Outcome(cost * chance.gauss(1, spread), True)

    return build


def weighed(tried):
    winner = min(tried, key=lambda route: tried[route].rank)
    return weigh(winner, {route: outcome.cost for route, outcome in tried.items()})


def credited(variance):
    return {credit.knob: credit.speedup for credit in variance.credits}


def test_effects_among_hundreds_of_knobs_are_told_from_build_variance():
    gains = {("-conv_lowering", "off"): 0.9, ("-kgen:tiling", "0"): 0.88}
    tried = replay(start("auto", parse("@native", CATALOG), 0), device(gains))
    variance = weighed(tried)
    assert len(tried) <= 55
    assert variance.spread == pytest.approx(0.02, abs=0.006)
    expected = {"-conv_lowering": 1 / 0.9, "-kgen:tiling": 1 / 0.88}
    assert credited(variance) == pytest.approx(expected, abs=0.03)


def test_where_no_knob_matters_the_search_soon_stops_and_credits_none():
    tried = replay(with_rebuilds(start("auto", parse("@native", CATALOG), 0)), device({}))
    assert len(tried) <= 40
    assert weighed(tried).credits == ()


def test_a_gain_that_depends_on_precision_is_not_taken_for_spread():
    chance = random.Random(0)
    costs = {}
    for bits in product((0, 1), repeat=4):
        route = Route(
            {knob: "on" for knob, bit in zip(("half", "a", "b", "c"), bits, strict=True) if bit}
        )
        cost = (0.4 * (0.8 if "a" in route else 1)) if "half" in route else 1
        costs[route] = cost * chance.gauss(1, 0.005)
    variance = weigh(min(costs, key=costs.get), costs)
    assert variance.spread < 0.01
    assert credited(variance) == pytest.approx({"half": 2.5, "a": 1.25}, rel=0.02)


@pytest.mark.parametrize(("gain", "builds"), [(0.99, 6), (0.4, 2)])
def test_a_short_search_builds_again_only_where_the_gain_is_in_doubt(gain, builds):
    search = with_rebuilds(in_order([Route({"a": "on"})]))
    tried = replay(search, device({("a", "on"): gain}, spread=0))
    assert len(tried) == builds
    assert weighed(tried).is_measured == (builds == 6)
