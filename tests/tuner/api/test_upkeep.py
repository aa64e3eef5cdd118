"""Comparing with a baseline, learning from the ledger, exporting a loser, and tidying up."""

import json
import os
import shutil
import subprocess
import sys
import time
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from onnx import numpy_helper

import routetune
from routetune.api.clean import clean
from routetune.api.list_sweeps import list_sweeps
from routetune.api.remove import remove
from routetune.evaluators.model.fingerprint import file_sha256
from routetune.storage.folder import WorkFolder
from support import models
from support.cli import TESTS, unwrapped, with_path
from support.scripted import builds

FOLDER = ".tune"


def stored(*kinds):
    kinds = kinds or ("engines", "models", "workloads", "logs")
    return {f"{kind}/{path.name}" for kind in kinds for path in Path(FOLDER, kind).glob("*")}


def retrain(mlp, seed=1):
    models.save(models.mlp(seed=seed), mlp)


@pytest.mark.parametrize("kept_as", ["sweep", "bundle"])
def test_a_slower_model_is_a_regression_though_its_speedup_is_larger(sweep, mlp, kept_as):
    old = sweep("micros=400")
    baseline = old.id
    if kept_as == "bundle":
        baseline = routetune.export(old, output="old.bundle", format="bundle")
        remove(old)
    retrain(mlp)
    new = sweep("micros=800")
    before = stored()

    result = routetune.compare(new, baseline=baseline)
    assert result.regressions == ("it takes 2.00× as long, and 5% more is allowed",)
    assert (result.winner.median_ms, result.against.median_ms) == pytest.approx((0.8, 0.4))
    assert routetune.compare(new, baseline=baseline, tolerance="99.9%").regressions
    assert stored() == before


def test_a_slowdown_within_the_tolerance_is_no_regression(sweep):
    old, new = sweep("micros=500"), sweep("micros=520")
    assert routetune.compare(new, baseline=old).regressions == ()
    assert routetune.compare(new, baseline=old, tolerance="3%").regressions
    assert routetune.compare(old, baseline=new, tolerance=0).regressions == ()


def test_a_less_accurate_model_is_a_regression(sweep, mlp):
    model = models.mlp()
    (given,) = model.graph.input
    shape = [dim.dim_value for dim in given.type.tensor_type.shape.dim]
    samples = [models.normal(*shape, seed=seed) for seed in range(30)]
    Path("samples").mkdir()
    for number, sample in enumerate(samples):
        np.savez(f"samples/{number:02}.npz", **{given.name: sample})
    answers = [next(iter(models.run(model, {given.name: each}).values())) for each in samples]
    np.save("labels.npy", np.concatenate(answers).argmax(-1))
    scored = {"inputs": "samples", "labels": "labels.npy", "score": "accuracy"}
    old = sweep("micros=500", **scored)
    (weights,) = (each for each in model.graph.initializer if each.name == "w")
    worse = numpy_helper.to_array(weights) + models.normal(32, 64, seed=1) / 20
    weights.CopyFrom(numpy_helper.from_array(worse, "w"))
    models.save(model, mlp)
    new = sweep("micros=500", **scored)

    result = routetune.compare(new, baseline=old)
    assert (result.against.score, result.winner.score < 0.95) == (1, True)
    assert [text.startswith("its accuracy") for text in result.regressions] == [True]
    newer, older = f"newer sweep {new.id}", f"older sweep {old.id}"
    said = [each.text for each in result.summary]
    assert said[0] == f"The {newer} and the {older} show no real difference in speed."
    assert said[2].startswith(f"The {newer} is less accurate than the {older}: accuracy 0.")

    shown = unwrapped("compare", old.id, "--baseline", new.id)  # The old model's file is gone.
    assert f"The {older} is more accurate than the {newer}: accuracy 1 against 0." in shown
    assert "No regression." in shown


@pytest.mark.slow
def test_a_stored_winner_is_compared_and_exported_without_its_source(sweep, mlp):
    np.save("x.npy", models.normal(4, 32))
    source_sha256, result = file_sha256(mlp), sweep("micros=500", inputs="x.npy")
    mlp.unlink()
    Path("x.npy").unlink()
    assert routetune.compare().speedup.estimate == pytest.approx(2)
    assert file_sha256(routetune.export(output="a.onnx", format="onnx")) == source_sha256
    assert file_sha256(routetune.export(output="engine")) == result.winner.engine_sha256
    assert routetune.verify(routetune.export(output="a.bundle", format="bundle"))["verified"]
    with pytest.raises(routetune.InputError, match=r"mlp\.onnx"):
        routetune.compare(against="mark=7")


def test_a_wrong_request_for_a_comparison_is_refused(sweep):
    sweep("micros=500")
    for options, cause in [
        ({"tolerance": "5%"}, "for a comparison with --baseline"),
        ({"baseline": "x", "against": "micros=9"}, "Keep one"),
        ({"baseline": "x", "tolerance": "5"}, "write 5% if it is a percentage"),
        ({"baseline": "lost.bundle"}, "lost.bundle"),
        ({"baseline": "zz"}, "No sweep's id starts with 'zz'"),
    ]:
        with pytest.raises(routetune.InputError, match=cause):
            routetune.compare(**options)


@pytest.mark.slow
@pytest.mark.parametrize("batch", [4, "n"])
def test_between_batch_sizes_throughput_is_compared(sweep, mlp, batch):
    """A call takes 3 times as long for 4 times the samples."""

    def swept(rows, micros):
        models.save(models.mlp(batch="n" if batch == "n" else rows), mlp)
        return sweep(f"micros={micros}", **({"dim": f"n=1,{rows},16"} if batch == "n" else {}))

    small, large = swept(4, 200), swept(16, 600)
    bundle = routetune.export(small, output="small.bundle", format="bundle")
    for baseline in (small, bundle):
        result = routetune.compare(large, baseline=baseline)
        assert (result.verdict, result.batches, result.regressions) == ("faster", (16, 4), ())
        assert result.speedup.estimate == pytest.approx(4 / 3)
        assert result.summary[0].text.endswith("in throughput.")


def test_a_baseline_of_other_shapes_is_refused(sweep, mlp):
    models.save(models.build("(float[4,32] x) => (float[4,32] y)", "y = Relu(x)"), mlp)
    old = sweep("micros=500")
    models.save(models.build("(float[8,64] x) => (float[8,64] y)", "y = Relu(x)"), mlp)
    with pytest.raises(routetune.InputError, match="cannot be timed beside this sweep"):
        routetune.compare(sweep("micros=500"), baseline=old)


def test_new_weights_start_from_the_old_winner(sweep, mlp):
    routes = "mark=[1..4] micros=[900|700|300|800]"
    old = sweep(routes)
    retrain(mlp)
    built_before = len(builds())
    new = sweep(routes, max_trials=2)
    assert (new.winner.route, len(builds()) - built_before) == (old.winner.route, 2)
    assert f"since it won sweep {old.id}" in " ".join(new.notes)

    retrain(mlp, seed=2)
    assert all(trial.route.get("micros") != "300" for trial in sweep("micros=[900|700]").trials)


def test_any_trial_that_passed_can_be_exported(sweep):
    result = sweep("mark=1 micros=500 + mark=2 micros=3000 + mark=3 flip=on + inert=on")
    ids = {str(trial.route): trial.id for trial in result.trials}
    loser = result.trials[ids["mark=2 micros=3000"]]
    before = stored()
    assert f"engines/{loser.engine_sha256}" not in before

    assert file_sha256(routetune.export(output="loser", trial=loser.id)) == loser.engine_sha256
    bundle = routetune.export(output="loser.bundle", format="bundle", trial=loser.id)
    assert routetune.verify(bundle)["route"] == loser.route
    duplicate = routetune.export(output="duplicate", trial=ids["inert=on"])
    assert file_sha256(duplicate) == result.baseline.engine_sha256
    assert stored() == before
    with pytest.raises(routetune.NoWinnerError, match="is inaccurate"):
        routetune.export(output="wrong", trial=ids["mark=3 flip=on"])
    with pytest.raises(routetune.InputError, match="has no trial 9"):
        routetune.export(output="none", trial=9)


def test_removing_a_sweep_spares_what_another_uses(sweep):
    first, second = sweep("mark=1 micros=500"), sweep("mark=2 micros=400")
    rows = {row["sweep"]: row for row in list_sweeps()["sweeps"]}
    assert rows[second.id]["latency_ms"] == pytest.approx(0.4)
    before = stored()

    freed = remove(first)["freed_bytes"]
    assert before - stored() == {f"engines/{first.winner.engine_sha256}", f"logs/{first.id}"}
    assert 0 < freed < rows[first.id]["disk_bytes"]
    assert routetune.compare(second).verdict == "faster"
    assert remove(second.id[:6])["removed"] == [second.id]
    assert (stored(), list_sweeps()["sweeps"]) == (set(), [])


def test_a_running_sweep_is_never_touched(sweep):
    idle, running = sweep("mark=1 micros=500"), sweep("mark=2 micros=400")
    with WorkFolder.at(FOLDER).writer(running.id):
        unrecorded = Path(FOLDER, "engines", "0" * 64)
        unrecorded.write_bytes(b"just built")
        with pytest.raises(routetune.InputError, match="already running"):
            remove(idle, running)
        assert len(list_sweeps()["sweeps"]) == 2
        cleaned = clean(older_than=1e-6)
        assert (cleaned["removed"], cleaned["spared"]) == ([idle.id], [running.id])
        assert unrecorded.exists()
    assert clean()["freed_bytes"] == len(b"just built")
    routetune.export(running, output="still.onnx")


def test_clean_takes_old_sweeps_only_when_asked(sweep):
    old, new = sweep("mark=1 micros=500"), sweep("mark=2 micros=400")
    with WorkFolder.at(FOLDER).ledger() as ledger:
        ledger.save(replace(ledger.sweep(old.id), touched=time.time() - 31 * 86400))
    before = stored()
    assert (clean()["removed"], stored()) == ([], before)
    planned = clean(older_than="30d", dry_run=True)
    assert (planned["removed"], stored()) == ([old.id], before)
    assert clean(older_than="30d") == planned | {"dry_run": False}
    assert [row["sweep"] for row in list_sweeps()["sweeps"]] == [new.id]
    with pytest.raises(routetune.InputError, match="give a unit, as in 30d"):
        clean(older_than="30")


@pytest.mark.parametrize(("damaged", "has_sizes"), [("0.out.0.npy", False), ("samples.json", True)])
def test_a_truncated_sample_is_made_again(sweep, damaged, has_sizes):
    result = sweep("micros=500")
    (path,) = Path(FOLDER, "workloads").glob(f"*/{damaged}")
    whole = path.read_bytes()
    for command in (
        lambda: routetune.verify(routetune.export(output="b", format="bundle")),
        routetune.compare,
        lambda: sweep("micros=500"),
    ):
        if not has_sizes:  # Version 0.1.0 recorded none.
            path.with_name("sizes").unlink()
        path.write_bytes(whole[:-9])
        command()
        assert path.read_bytes() == whole
    assert routetune.show().id == result.id


def test_a_project_can_be_moved(sweep, mlp, monkeypatch):
    Path("project/models").mkdir(parents=True)
    shutil.copy(mlp, "project/models/net.onnx")
    monkeypatch.chdir("project")
    first = routetune.sweep("models/net.onnx", "micros=[500|400]", max_trials=2)
    monkeypatch.chdir("..")
    Path("project").rename("moved")
    monkeypatch.chdir("moved")

    assert routetune.compare().verdict == "faster"
    routetune.export(output="default.onnx", format="onnx", trial=0)
    assert routetune.resume(max_trials=9).winner.route == {"micros": "400"}
    assert routetune.sweep("models/net.onnx", "micros=[500|400]").id == first.id


READER = """
import json, pytest, routetune
from routetune.api.remove import remove
from support import scripted

scripted.install()
result = routetune.show()
for format in ("engine", "onnx", "bundle", "triton"):
    assert routetune.export(output=format, format=format).exists()
assert routetune.write_report(output="report.html").exists()
sweep = lambda: routetune.sweep("mlp.onnx", "micros=9")
for command in (routetune.compare, lambda: remove(result), sweep):
    with pytest.raises(routetune.InputError, match="Cannot write|read-only"):
        command()
print(json.dumps(result.to_json()))
"""


def test_a_read_only_folder_can_be_read(sweep):
    result = sweep("micros=500")
    # Root writes anywhere, unless it gives that right up.
    unprivileged = ["setpriv", "--bounding-set=-dac_override"] if os.geteuid() == 0 else []
    paths = [Path(FOLDER), *Path(FOLDER).rglob("*")]
    for path in paths:
        path.chmod(0o555)
    try:
        command = [*unprivileged, sys.executable, "-c", READER]
        shown = subprocess.check_output(command, env=with_path(TESTS))
    finally:
        for path in paths:
            path.chmod(0o755)
    assert json.loads(shown) == result.to_json()
