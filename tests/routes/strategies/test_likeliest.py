from dataclasses import replace

import pytest

from routetune.api.dry_run import dry_run
from routetune.configs.settings import make_settings
from routetune.routes import strategies
from routetune.routes.expression import parse
from routetune.routes.knobs import Catalog, Knob, Stage, switch
from routetune.routes.strategies.base import Outcome
from routetune.routes.strategies.replay import replay
from support.models import build, normal, save, signature


def rewrite(name, **marks):
    return replace(switch(name, Stage.REWRITE, "off", ""), **marks)


INT8 = {"only_with": ("int8", "mixed-int8")}
TYPES = ("fp32", "int8", "int8-dynamic", "int4-weights")
REPAIRS = {"int8": "mixed-int8", "int8-dynamic": "mixed-int8-dynamic"}
KNOBS = [
    Knob(
        "precision", Stage.REWRITE, "fp32", TYPES, likely=("int8-dynamic", "int8"), repairs=REPAIRS
    ),
    Knob("threads", Stage.RUN, "auto", ("auto", "1")),
    Knob("calibration", Stage.REWRITE, "max", ("max", "average"), **INT8),
    rewrite("smoothing", likely=("on",), **INT8),
    rewrite("fuse", likely=("on",)),
    rewrite("skip", likely=("on",), exact=False),
    rewrite("a"),
    rewrite("b"),
]
GAINS = {"int8": 0.45, "int8-dynamic": 0.5, "int4-weights": 2, "fuse": 0.9, "skip": 0.7}
GAINS |= {"mixed-int8": 0.7, "mixed-int8-dynamic": 0.55, "threads": 1.5}


def tried(is_wrong=lambda route: False, repair=True, knobs=KNOBS, **gains):
    def device(route):
        cost = 1.0
        for name, value in route.items():
            cost *= (GAINS | gains).get(value if name == "precision" else name, 1)
        wrong = is_wrong(route)
        return Outcome(cost, not wrong, inaccurate=wrong, loss=0.1 if wrong else 0.001)

    catalog = Catalog({knob.name: knob for knob in knobs})
    space = parse(" ".join(catalog.knobs), catalog)
    outcomes = replay(strategies.start("auto", space, 0, repair=repair), device)
    return [dict(route) for route in outcomes], dict(min(outcomes, key=lambda r: outcomes[r].rank))


def route(precision, *switches, **values):
    return {"precision": precision, **dict.fromkeys(switches, "on"), **values}


def test_the_likeliest_route_is_second_and_threads_are_last():
    routes, best = tried(a=0.9, b=0.9)
    assert routes[:2] == [{}, route("int8-dynamic", "fuse", "skip")]
    assert best == route("int8", "fuse", "skip", "smoothing", "a", "b")
    assert [each for each in routes if "threads" in each] == routes[-1:]
    assert route("int4-weights", "fuse", "skip") in routes


def test_what_the_likeliest_route_supersedes_is_tried_only_if_that_fails():
    superseded = {"precision": ("fp32", "int8"), "fuse": ("off",), "skip": ("off",)}
    knobs = [replace(knob, superseded=superseded.get(knob.name, ())) for knob in KNOBS]
    routes, _ = tried(knobs=knobs)
    assert {each["precision"] for each in routes[1:]} == {"int8-dynamic", "int4-weights"}
    assert all("fuse" in each and "skip" in each for each in routes[1:])

    def is_dynamic(each):
        return "dynamic" in each.get("precision", "")

    assert tried(is_dynamic, knobs=knobs) == tried(is_dynamic)


def test_its_repair_comes_before_any_unlikely_precision():
    routes, best = tried(lambda each: each.get("precision") in TYPES)
    assert routes[4] == best == route("mixed-int8-dynamic", "fuse", "skip")
    assert not any("mixed" in str(each) for each in tried(lambda r: len(r) > 2, repair=False)[0])


def test_a_rewrite_that_breaks_the_gate_is_dropped_and_never_repaired():
    routes, best = tried(lambda each: "skip" in each)
    assert best == route("int8", "fuse", "smoothing")
    assert not any("mixed" in str(each) for each in routes)


def test_another_calibration_is_tried_where_int8_needed_a_repair():
    _, best = tried(lambda each: each.get("precision") in TYPES and "calibration" not in each)
    assert best == route("int8", "fuse", "skip", "smoothing", calibration="average")


def test_a_likely_rewrite_that_loses_here_is_dropped():
    assert "fuse" not in tried(fuse=1.2)[1]


@pytest.mark.parametrize(("width", "search"), [(64, "full"), (1024, "likeliest")])
def test_only_a_large_model_on_a_cpu_is_searched_so(tmp_path, width, search):
    model = build(signature(2, x=(2, width)), "y = MatMul(x, w)", w=normal(width, width))
    options = {"model": save(model, tmp_path / "m.onnx"), "backend": "onnxruntime", "device": "cpu"}
    assert dry_run(make_settings(None, options))["search"] == search
