"""The choice among the parts' routes, with a gate whose answers are known."""

from routetune.routes.route import Route
from routetune.routes.strategies.base import Outcome
from routetune.routes.strategies.combining import combinations, joined, own_route
from routetune.routes.strategies.replay import replay

ERRORS = {"int8": 0.006, "int4": 0.05}


def tried(**candidates):
    routes = {n: [Route({"precision": p}) for p in own] for n, own in candidates.items()}

    def gate(route):
        return Outcome(1.0, eligible=sum(map(ERRORS.get, route.values())) <= 0.01)

    return [str(route) for route in replay(combinations(routes), gate) if route]


def test_winners_that_pass_together_end_the_search():
    assert tried(decoder=["int8", "int4"]) == ["decoder.precision=int8"]


def test_the_slowest_part_gets_the_allowance_first():
    assert tried(decoder=["int4", "int8"], encoder=["int8"]) == [
        "decoder.precision=int4 encoder.precision=int8",
        "decoder.precision=int4",
        "decoder.precision=int8",
        "decoder.precision=int8 encoder.precision=int8",
    ]


def test_a_part_without_a_winner_leaves_only_the_default():
    assert tried(decoder=["int8"], encoder=[]) == []


def test_a_route_of_the_whole_splits_into_its_parts_again():
    own = {"decoder": Route({"a": "1"}), "decoder_with_past": Route({"b": "2"})}
    assert {name: own_route(name, joined(own)) for name in own} == own
