import math

import pytest

from routetune.routes import strategies
from routetune.routes.errors import RouteError
from routetune.routes.expression import parse
from routetune.routes.route import Route
from routetune.routes.strategies.base import Outcome, drive
from routetune.routes.strategies.replay import replay
from support.knobs import CATALOG

ALL = ("auto", "full", "fast", "mixed", "mixed-fast", "tpe")
SMALL = parse("precision=[fp32|fp16] opt_level tf32 sparsity", CATALOG)
GAINS = {("precision", "fp16"): 0.5, ("opt_level", "5"): 0.9, ("tf32", "off"): 0.95}


def device(route):
    """Sparsity is fastest of all, and wrong."""
    cost = math.prod(GAINS.get(change, 1.0) for change in route.items())
    return Outcome(cost / 2, False, True) if "sparsity" in route else Outcome(cost, True)


def asked(name, space, answer=device, seed=0, **options):
    routes = []
    search = strategies.start(name, space, seed, **options)
    assert drive(search, lambda batch: routes.extend(batch) or list(map(answer, batch)))
    return routes


def best(routes, answer=device):
    return min(routes, key=lambda route: (answer(route).rank, len(route)))


@pytest.mark.parametrize(
    ("name", "order"),
    [("fast", "on2 on0 on1 off2"), ("full", "on0 on1 on2 off0 off1 off2")],
)
def test_the_order_is_trtexecs(name, order):
    space = parse("-conv_lowering=[on|off] -kgen:tiling=[0|1|2]", CATALOG)
    routes = asked(name, space)
    assert ["".join(space.spell_out(route).values()) for route in routes] == order.split()
    assert strategies.planned_count(name, space) == len(routes)


@pytest.mark.parametrize("name", ALL)
def test_a_search_is_a_function_of_its_seed_and_stays_in_its_space(name):
    routes = asked(name, SMALL)
    assert routes == asked(name, SMALL)
    assert set(routes) <= set(SMALL)


@pytest.mark.parametrize("name", [name for name in ALL if name != "fast"])
def test_gains_are_combined_and_what_fails_the_gate_is_not(name):
    assert best(asked(name, SMALL)) == dict(GAINS.keys())


def test_second_phases_cover_only_the_knobs_that_improved():
    first = len(set(asked("fast", SMALL)))
    assert len(set(asked("mixed-fast", SMALL))) == first + 4
    assert len(set(asked("mixed", SMALL))) == 2 * 6 * 2 + 1


def test_tpe_builds_no_route_twice_and_differs_by_seed():
    routes = asked("tpe", SMALL)
    assert len(routes) == len(set(routes)) == SMALL.count
    assert routes != asked("tpe", SMALL, seed=1)


def test_auto_is_exhaustive_on_a_small_space():
    space = parse("fusion×precision", CATALOG)
    assert asked("auto", space) == list(space)


@pytest.mark.parametrize("seed", range(5))
def test_auto_finds_few_knobs_among_many_and_keeps_no_idle_one(seed):
    helps = {("-conv_lowering", "off"): 0.9, ("-kgen:tiling", "0"): 0.93}

    def answer(route):
        if route.get("-slice_fusion") == "off":
            return Outcome()
        cost = math.prod(helps.get(change, 1.0) for change in route.items())
        return Outcome(cost, "-match_ragged_mha" not in route, "-match_ragged_mha" in route)

    routes = set(asked("auto", parse("@native", CATALOG), answer, seed))
    assert best(routes, answer) == dict(helps.keys())
    assert len(routes) < 100


def test_auto_tries_a_precision_again_once_other_knobs_have_helped():
    def answer(route):
        precision, helped = route.get("precision"), "tf32" in route
        costs = {"fp16": (0.5, 0.4), "bf16": (2.0, 0.3)}.get(precision, (1.0, 0.9))
        return Outcome(costs[helped], precision != "int8", precision == "int8")

    space = parse("precision=[fp32|fp16|bf16|int8] opt_level tf32 sparsity", CATALOG)
    routes = asked("auto", space, answer)
    assert best(routes, answer) == {"precision": "bf16", "tf32": "off"}
    assert {"precision": "int8", "tf32": "off"} not in routes


def test_full_refuses_more_than_100000_routes():
    assert strategies.resolve("full", parse("workspace=[1..100000]", CATALOG)) == "full"
    with pytest.raises(RouteError, match="at most 100,000 routes"):
        strategies.resolve("full", parse("workspace=[1..100001]", CATALOG))


def test_fp16_that_fails_the_gate_is_followed_by_its_repair():
    def answer(route):
        return Outcome(None, False, True) if route.get("precision") == "fp16" else Outcome(1, True)

    space = parse("precision=[fp32|fp16]", CATALOG)
    assert asked("auto", space, answer, repair=True)[-1] == {"precision": "mixed"}
    assert {"precision": "mixed"} not in asked("auto", space, answer)


@pytest.mark.parametrize(("repaired_cost", "base"), [(0.97, None), (0.6, "mixed-int8")])
def test_the_search_builds_on_a_repair_only_if_it_clearly_gains(repaired_cost, base):
    outcomes = {None: Outcome(1, True), "int8": Outcome(0.5, False, True)}
    outcomes["mixed-int8"] = Outcome(repaired_cost, True)
    space = parse("precision=[fp32|int8] opt_level tf32 sparsity", CATALOG)
    routes = asked("auto", space, lambda route: outcomes[route.get("precision")], repair=True)
    assert next(route for route in routes if "sparsity" in route).get("precision") == base


def test_replay_starts_at_the_default_and_stops_at_its_limit():
    tried = replay(strategies.start("full", SMALL, 0), device, most=5)
    assert len(tried) == 5
    assert next(iter(tried)) == Route()


@pytest.mark.parametrize("knobs", ["@native", "opt_level tf32"])
def test_an_error_that_every_route_shares_is_learned_once(knobs):
    space = parse(f"precision=[fp32|fp16] {knobs}", CATALOG)
    routes = asked("auto", space, lambda route: Outcome(failure="no such operator"), repair=True)
    assert len(set(routes)) <= 4


def test_a_change_that_gets_past_the_error_is_still_found():
    def answer(route):
        return Outcome(1, True) if "tf32" in route else Outcome(failure="no such kernel")

    space = parse("precision=[fp32|fp16] opt_level tf32 sparsity", CATALOG)
    assert best(asked("auto", space, answer, repair=True), answer) == {"tf32": "off"}


def test_after_a_repair_has_passed_its_variants_are_tried_and_not_the_failed_precisions():
    def answer(route):
        if route.get("precision") == "fp16":
            return Outcome(0.4, False, True, failure="the gate")
        return Outcome((0.5 if "precision" in route else 1) - 0.1 * ("tf32" in route), True)

    routes = asked(
        "auto", parse("precision=[fp32|fp16] opt_level tf32", CATALOG), answer, repair=True
    )
    assert {route for route in routes if route.get("precision") == "fp16"} == {
        Route({"precision": "fp16"})
    }
    assert best(routes, answer) == {"precision": "mixed", "tf32": "off"}
