import math
from dataclasses import replace

import pytest

from routetune.routes import strategies
from routetune.routes.expression import parse
from routetune.routes.knobs import Catalog, Stage, switch
from routetune.routes.strategies.base import Outcome, drive
from support.knobs import CATALOG

GAINS = {"a": 0.8, "b": 0.9, "c": 1.0, "d": 1.2, "e": 1.1, "f": 0.95, "g": 1.0, "built": 0.9}
PRECISIONS = {"fp16": 0.5, "mixed": 0.55, "bf16": 0.52, "int8": 0.3, "mixed-int8": 0.4}
REWRITES = {
    name: replace(
        switch(name, Stage.REWRITE, "off", ""),
        takes_sites=True,
        usually_helps=name in "abcde",
        workaround=name in "ac",
    )
    for name in "abcdefg"
}
OFFERED = Catalog({**CATALOG.knobs, **REWRITES, "built": switch("built", Stage.BUILD, "off", "")})
BEST = dict.fromkeys("abf", "on")


def search(is_right=lambda route: True, more="", fails=None, precisions="fp32|fp16|bf16"):
    def answer(route):
        cost = PRECISIONS.get(route.get("precision"), 1) * math.prod(GAINS.get(k, 1) for k in route)
        if is_right(route):
            return Outcome(cost, True)
        return fails or Outcome(cost, False, True, failure="the gate")

    batches = []
    space = parse(f"precision=[{precisions}] a b c d e f g {more}", OFFERED)
    started = strategies.start("auto", space, 0, repair=True)
    assert drive(started, lambda batch: batches.append(batch) or list(map(answer, batch)))
    routes = list(dict.fromkeys(route for batch in batches for route in batch))
    return batches, routes, min(routes, key=lambda route: (answer(route).rank, len(route)))


def precisions_of(routes):
    return {route.get("precision", "fp32") for route in routes}


def test_the_best_rewrites_are_found_in_a_build_for_each_and_five_more():
    batches, routes, best = search()
    assert {"precision": "fp16", **dict.fromkeys("abcde", "on")} in batches[0]
    assert best == {"precision": "fp16", **BEST}
    assert len(routes) == len(REWRITES) + 5
    assert precisions_of(routes) == {"fp32", "fp16"}


def test_a_rewrite_that_fp16_needs_is_kept_though_it_gains_nothing():
    _, routes, best = search(lambda route: "c" in route)
    assert best == {"precision": "fp16", "c": "on", **BEST}
    assert "mixed" not in precisions_of(routes)


def test_a_rewrite_that_breaks_fp16_is_left_out():
    assert search(lambda route: "e" not in route)[2] == {"precision": "fp16", **BEST}


def test_one_rewrite_may_be_needed_while_another_breaks_it():
    _, routes, best = search(lambda route: "c" in route and "e" not in route)
    assert best == {"precision": "fp16", "c": "on", **BEST}
    assert "mixed" not in precisions_of(routes)


def test_two_gains_that_break_the_engine_together_leave_the_rest_combined():
    _, _, best = search(lambda route: not ("b" in route and "f" in route) and "e" not in route)
    assert best == {"precision": "fp16", "a": "on", "b": "on"}


def test_only_two_routes_are_repaired_and_the_first_comes_early():
    batches, routes, best = search(lambda route: route.get("precision") in (None, "mixed"))
    assert best == {"precision": "mixed", **BEST}
    assert precisions_of(batches[2]) == {"mixed"}
    assert sum(route.get("precision") == "mixed" for route in routes) == 2


@pytest.mark.parametrize(
    "fails",
    [Outcome(None, False, True, failure="the gate"), Outcome(None, False, False, True, "a crash")],
)
def test_fp16_that_cannot_be_timed_is_repaired(fails):
    _, _, best = search(lambda route: route.get("precision") in (None, "mixed"), fails=fails)
    assert best["precision"] == "mixed"


def test_fp32_gets_the_rewrites_where_no_half_type_passes():
    assert search(lambda route: "precision" not in route)[2] == BEST


def test_a_failure_that_nothing_changes_ends_the_search():
    _, routes, _ = search(lambda route: False, "built", Outcome(failure="no such operator"))
    assert len(routes) == 4


def test_eight_bits_and_the_builder_follow_on_the_best_rewrites():
    _, _, best = search(
        lambda r: r.get("precision") != "int8", "built", precisions="fp32|fp16|int8"
    )
    assert best == {"precision": "mixed-int8", "built": "on", **BEST}


def test_routes_that_are_written_out_keep_their_search():
    space = parse("precision=[fp32|fp16] a b", OFFERED)
    assert strategies.resolve("auto", space) == "full"
    assert strategies.resolve("auto", space, is_default_space=True) == "ablation"
    assert strategies.resolve("ablation", parse("a b", OFFERED)) == "full"


def search_with_kernels(harm, gain):
    """`k` and `l` gain only together, `m` always loses, and `k` cannot match past `a`."""
    kernels = {name: replace(REWRITES["a"], name=name, is_kernel=True) for name in "klm"}
    kernels["k"] = replace(kernels["k"], goes_with={"a": "off", "absent": "on"})
    precision = replace(OFFERED.knobs["precision"], only_in_kernels=("int8",))
    offered = Catalog(OFFERED.knobs | kernels | {"precision": precision})
    space = parse("precision=[fp32|fp16|int8] a b d f k l m", offered)
    outcomes = {}

    def answer(route):
        cost = PRECISIONS.get(route.get("precision"), 1) * math.prod(GAINS.get(k, 1) for k in route)
        cost *= harm ** sum(name in route for name in "klm")
        cost *= gain if "k" in route and "l" in route and "a" not in route else 1
        return outcomes.setdefault(route, Outcome(cost, True))

    started = strategies.start("auto", space, 0, repair=True)
    drive(started, lambda batch: list(map(answer, batch)))
    ranked = sorted(outcomes, key=lambda route: outcomes[route].rank)
    return ranked, [route for route in ranked if not route.keys() & kernels.keys()]


def test_kernels_that_lead_clearly_get_the_trials_and_the_plain_route_is_only_added_to():
    ranked, plain = search_with_kernels(harm=1.1, gain=0.3)
    assert ranked[0] == {"precision": "int8", **dict.fromkeys("bfkl", "on")}
    assert plain[0] == {"precision": "fp16", **dict.fromkeys("abdf", "on")}
    assert len(plain) == 4


def test_kernels_that_lead_narrowly_join_the_best_plain_route():
    ranked, plain = search_with_kernels(harm=1.1, gain=0.6)
    assert ranked[0] == {"precision": "int8", **dict.fromkeys("bfkl", "on")}
    assert plain[0] == {"precision": "fp16", **BEST}


def test_kernels_that_lose_are_tried_together_and_alone_and_no_more():
    ranked, plain = search_with_kernels(harm=1.3, gain=1)
    assert ranked[0] == {"precision": "fp16", **BEST}
    assert len(ranked) - len(plain) == 2 + len("klm")
