from pathlib import Path

import onnx
import pytest
from click.testing import CliRunner

import routetune
from routetune.cli import explaining
from routetune.evaluators.analysis import subgraphs
from routetune.evaluators.analysis.regions import SiteMapper
from routetune.evaluators.passes.recipe import Recipe
from routetune.search import refining
from routetune.session.plan import Plan
from support import models, priced


def odd_convolutions():
    """Padding the channels pays at the two 3×3 convolutions, and not at the 1×1 ones."""
    sides = {"a": 3, "b": 1, "c": 3, "d": 1}
    lines = [
        f"{name} = Conv<pads=[{','.join([str(side // 2)] * 4)}]>(x, w{name}) r{name} = Relu({name})"
        for name, side in sides.items()
    ]
    model = models.build(
        "(float[1,12,8,8] x) => (float[1,8,8,8] y)",
        " ".join([*lines, "y = Sum(ra, rb, rc, rd)"]),
        **{f"w{name}": models.normal(8, 12, s, s, seed=ord(name)) for name, s in sides.items()},
    )
    return models.save(model, Path("model.onnx"))


def test_a_rewrite_is_kept_only_where_it_wins_in_a_route_that_can_be_typed(monkeypatch):
    priced.install(monkeypatch.setattr)
    before = routetune.sweep(odd_convolutions(), "pad_channels=on", jobs=2)
    assert before.winner.route == {"pad_channels": "on"}
    refined = routetune.refine()
    padding = [race for race in refined.to_json()["races"] if race["rewrite"] == "pad_channels"]
    races = {race["rewrite_wins"]: race for race in padding}
    assert (races[True]["count"], races[False]["count"]) == (2, 2)
    assert races[True]["description"] == "Conv Nx12x8x8, 8x12x3x3 -> Nx8x8x8"
    winner = refined.now.winner
    assert winner.route == {"pad_channels": f"at-{races[True]['site']}"}
    assert winner.median_ms == pytest.approx(before.winner.median_ms - 2 * 2)
    exported = onnx.load(routetune.export(output="best.onnx", format="onnx"))
    assert models.operators(exported).count("Pad") == 2

    text = CliRunner().invoke(explaining.refine, catch_exceptions=False).stdout
    assert "gave no new route" in text and "without" in text


def test_a_site_that_only_constants_lead_to_is_not_cut_out():
    model = models.build(
        "(float[3,12] x) => (float[3,12] y)",
        "early = MatMul(queries, w) own = MatMul(x, w) y = Add(early, own)",
        queries=models.normal(3, 12),
        w=models.normal(12, 12, seed=1),
    )
    path = models.save(model, Path("model.onnx"))
    mapper = SiteMapper(path, Recipe(), models.workload(path), "pad_channels", Path("regions"))
    with pytest.MonkeyPatch.context() as patch:  # Only a small result is folded.
        patch.setattr(
            SiteMapper, "_model_before", lambda *_: subgraphs.load(path, mapper.workload.info)
        )
        (region,) = mapper.map([], 0, 1).regions
    assert [each.name for each in onnx.load(region.plain).graph.input] == ["x"]


@pytest.mark.gpu
def test_tensorrt_builds_and_times_both_forms_of_a_region(full_finals):
    routetune.sweep(odd_convolutions(), "precision=fp16", search="full", device="cuda:0")
    document = routetune.refine().to_json()
    print(document["races"], document["notes"])
    assert document["races"] and not any(race["failure"] for race in document["races"])


@pytest.fixture
def refining_sweeps(monkeypatch):
    """Only a GPU's default search with a budget refines, so a CPU's is made to."""
    priced.install(monkeypatch.setattr)
    monkeypatch.setattr(Plan, "refines", True)


@pytest.mark.usefixtures("refining_sweeps")
def test_a_sweep_ends_by_moving_a_rewrite_to_where_it_wins():
    result = routetune.sweep(odd_convolutions(), "pad_channels", jobs=2)
    assert result.winner.route["pad_channels"].startswith("at-")
    assert result.winner.median_ms == pytest.approx(result.trials[1].median_ms - 2 * 2)
    exported = onnx.load(routetune.export(output="best.onnx", format="onnx"))
    assert models.operators(exported).count("Pad") == 2


@pytest.mark.usefixtures("refining_sweeps")
def test_a_bug_of_ours_in_the_races_stops_the_sweep_and_loses_no_trial(monkeypatch):
    with monkeypatch.context() as patched, pytest.raises(ZeroDivisionError):
        patched.setattr(refining, "race", lambda *arguments: 1 / 0)
        routetune.sweep(odd_convolutions(), "pad_channels", jobs=2)
    assert [trial.status for trial in routetune.show().trials] == ["eligible", "eligible"]
