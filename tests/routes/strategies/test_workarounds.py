from dataclasses import replace

import pytest

from routetune.routes import strategies
from routetune.routes.expression import parse
from routetune.routes.knobs import Catalog, Stage, switch
from routetune.routes.strategies.base import Outcome, drive
from support.knobs import CATALOG

SWITCHES = {name: switch(name, Stage.REWRITE, "off", "") for name in "abcdef"}
KNOBS = {n: replace(knob, workaround=n in "abc") for n, knob in SWITCHES.items()}
OFFERED = Catalog({**CATALOG.knobs, **KNOBS})
WRONG, CRASH = Outcome(0.5, False, True, failure="the gate"), Outcome(None, False, False, True, "x")


def asked(is_right, failure=WRONG, knobs="a b c d e f"):
    def answer(route):
        if route.get("precision") == "fp16" and not is_right(route):
            return failure
        return Outcome((0.5 if "precision" in route else 1) - 0.1 * ("d" in route), True)

    routes = []
    search = strategies.start(
        "auto", parse(f"precision=[fp32|fp16] {knobs}", OFFERED), 0, repair=True
    )
    assert drive(search, lambda batch: routes.extend(batch) or list(map(answer, batch)))
    return routes, min(routes, key=lambda route: (answer(route).rank, len(route)))


@pytest.mark.parametrize("knobs", ["a b d", "a b c d e f"])
@pytest.mark.parametrize("failure", [WRONG, CRASH])
def test_a_rewrite_that_gets_fp16_past_its_fault_is_kept_and_spares_the_repair(failure, knobs):
    routes, best = asked(lambda route: "b" in route, failure, knobs)
    assert best == {"precision": "fp16", "b": "on", "d": "on"}
    assert not any(route.get("precision") == "mixed" for route in routes)


def test_rewrites_that_help_only_together_are_found():
    _, best = asked(lambda route: "a" in route and "c" in route)
    assert best["precision"] == "fp16"
    assert {"a", "c", "d"} <= set(best)


def test_the_repair_follows_when_no_rewrite_helps():
    assert asked(lambda route: False)[1] == {"precision": "mixed", "d": "on"}


def test_a_knob_that_breaks_a_sound_fp16_for_no_clear_gain_is_not_repaired():
    routes, _ = asked(lambda route: "e" not in route, replace(WRONG, cost=0.39))
    assert not any(route.get("precision") == "mixed" for route in routes)
