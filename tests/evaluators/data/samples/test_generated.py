"""Generated samples reach what the graph tests for, and say what they do not."""

from pathlib import Path

import numpy as np
import pytest

from routetune.evaluators.data.samples.workload import Split
from support import models
from support.models import build, normal, save, workload


def branches(condition, result="y", then="Neg(x)"):
    return f"""{result} = If({condition}) <
        then_branch = g () => (float[4] {result}_a) {{ {result}_a = {then} }},
        else_branch = h () => (float[4] {result}_b) {{ {result}_b = Abs(x) }}>"""


def by_rate(tmp_path, test, **options):
    model = build(
        "(float[4] x, int64 rate) => (float[4] y)", f"{test} {branches('c')}", usual=16000
    )
    return workload(save(model, tmp_path / "m.onnx"), **options)


def test_an_input_takes_the_constant_that_it_is_compared_with(tmp_path):
    made = by_rate(tmp_path, "c = Equal(rate, usual)")
    assert made.timed_inputs()["rate"] == 16000
    assert {int(made.inputs(index)["rate"]) for index, _ in made.gated()} > {16000}
    assert made.notes == made.warnings == []


def test_an_input_falls_on_both_sides_of_a_threshold(tmp_path):
    made = by_rate(tmp_path, "r = Cast<to=1>(rate) u = Cast<to=1>(usual) c = Less(u, r)")
    assert {15999, 16001} <= {int(made.inputs(index)["rate"]) for index, _ in made.gated()}
    assert made.notes == made.warnings == []


def test_a_branch_that_no_sample_ran_is_named(tmp_path):
    np.savez("in.npz", x=normal(4), rate=8000)
    made = by_rate(tmp_path, "c = Equal(rate, usual)", inputs="in.npz")
    assert made.warnings[-1].startswith("No sample ran the then branch of If 'y', so nothing")


@pytest.mark.parametrize("opset", [11, 17])
def test_branches_within_loops_and_branches_are_seen(tmp_path, opset):
    inner = branches("never", "inner")
    body = f"""y = Loop(three, , x) <
        body = b (int64 i, bool go, float[4] last) => (bool on, float[4] next) {{
        on = Identity(go) is_last = Equal(i, two) never = Equal(i, three)
        next = If(is_last) <then_branch = t () => (float[4] inner) {{ {inner} }},
                            else_branch = e () => (float[4] same) {{ same = Relu(last) }}> }}>"""
    model = build("(float[4] x) => (float[4] y)", body, opset, three=3, two=2)
    (note,) = workload(save(model, tmp_path / "m.onnx")).warnings
    assert note.startswith("No sample ran the then branch of If 'inner', so nothing")


def test_a_padding_token_that_the_graph_tests_for_is_generated(tmp_path):
    body = "e = Gather(table, ids) is_pad = Equal(ids, pad) y = Where(is_pad, zero, e)"
    model = build("(int64[2,8] ids) => (float[2,8] y)", body, table=normal(9999), pad=1, zero=0.0)
    assert (workload(save(model, tmp_path / "m.onnx")).inputs(1)["ids"][:, -1] == 1).all()


@pytest.mark.parametrize(
    ("text", "constant", "largest"),
    [
        ("y = Div(x, k)", 255.0, 255),
        ("t = Identity(x) y = Mul(k, t)", 1 / 127.5, 255),
        ("y = Sub(x, k)", [103.9, 116.8, 123.7], 255),
        ("y = Div(x, k)", 32768.0, 32767),
        ("y = Div(x, k)", 8.0, 4),
    ],
)
def test_an_input_that_the_graph_scales_down_spans_its_raw_range(tmp_path, text, constant, largest):
    model = build("(float[999,3] x) => (float[999,3] y)", text, k=constant)
    made = workload(save(model, tmp_path / "m.onnx"))
    for inputs in (made.inputs(0), *made.calibration()):
        assert inputs["x"].max() == pytest.approx(largest, rel=0.3)


def test_generated_samples_that_are_held_out_are_fresh(mlp):
    made = workload(mlp)
    assert made.gated(split=Split.TUNING) == made.gated()
    held_out = made.gated(split=Split.HELD_OUT)
    assert len({made.inputs(index)["x"][0, 0] for index, _ in made.gated() + held_out}) == 4
    assert (made.samples_read, made.calibrates_on_generated) == (0, True)


@pytest.mark.parametrize("calibrated", [False, True])
def test_half_of_the_users_samples_are_held_out(mlp, calibrated):
    Path("in").mkdir()
    for number in range(8):
        np.save(f"in/{number}.npy", normal(4, 32, seed=number))
    made = workload(mlp, inputs="in")
    every, tuning, held_out = (made.gated(calibrated=calibrated, split=split) for split in Split)
    assert len(tuning) == len(held_out)
    assert sorted(tuning + held_out) == every
    assert not made.calibrates_on_generated


@pytest.mark.parametrize(("rows", "seen"), [(4, 0), (32, 16)])
def test_a_lone_sample_calibrates_on_half_its_rows_if_it_has_many(tmp_path, rows, seen):
    np.save("x.npy", normal(rows, 32))
    made = workload(save(models.mlp(rows), tmp_path / "m.onnx"), inputs="x.npy")
    assert np.isin(normal(rows, 32)[:, 0], made.calibration()[0]["x"]).sum() == seen
    assert made.calibrates_on_generated == (not seen)
