"""The commands, on the real ONNX Runtime."""

import hashlib
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest

from routetune.evaluators.backends.probing import has_driver
from support import models
from support.cli import ON_CPU, refusal, tune, tune_json


@pytest.fixture(scope="module")
def swept(tmp_path_factory):
    folder = tmp_path_factory.mktemp("swept")
    model = models.build(
        "(float[2,256] x) => (float[2,256] y)",
        "a = MatMul(x, w) b = MatMul(a, w) y = MatMul(b, w)",
        w=models.normal(256, 256) / 16,
    )
    model.graph.node[0].name = "[bold]\x1b[2J"
    path = models.save(model, folder / "model [red].onnx")
    where = ("--workdir", folder / "work dir")
    document = tune_json("sweep", path, "--routes", "fusion×precision", *ON_CPU, *where, fresh=True)
    return document, where, model


def test_the_sweeps_json(swept):
    document, where, _ = swept
    assert (document["schema"], document["state"], document["baseline"]) == (1, "complete", 0)
    assert len({str(trial["route"]) for trial in document["trials"]}) == 8
    winner = document["trials"][document["winner"]]
    assert (winner["status"], winner["reason"]) == ("eligible", None)
    assert winner["loss"] < 0.01
    assert 0 < winner["latency_ms"]["median"] <= winner["latency_ms"]["p99"]
    assert document["speedup"]["low"] <= document["speedup"]["estimate"]
    assert {t["status"] for t in document["trials"] if "precision" in t["route"]} == {
        "inaccurate",
        "duplicate",
    }
    assert tune_json("show", document["sweep"][:4], *where) == document
    assert tune_json("resume", *where) == document
    assert tune_json("list", *where)["sweeps"][0]["sweep"] == document["sweep"]


def test_piped_output_is_plain_and_says_why_each_route_lost(swept):
    shown = tune("show", *swept[1], fresh=True).stdout
    assert "model [red].onnx" in shown
    assert "is not under 0.01" in shown
    assert "generated inputs" in shown
    assert "\x1b" not in shown


@pytest.mark.parametrize("format", ["engine", "onnx"])
def test_export(swept, format):
    document, where, model = swept
    tune("export", "-o", "out/best.onnx", "--format", format, *where)
    winner, inputs = document["trials"][document["winner"]], {"x": models.normal(2, 256)}
    sha256 = hashlib.sha256(Path("out/best.onnx").read_bytes()).hexdigest()
    assert format == "onnx" or sha256 == winner["engine_sha256"]
    exported = models.run(onnx.load("out/best.onnx"), inputs)["y"]
    assert models.rel(exported, models.run(model, inputs)["y"]) < 1e-4


def test_export_never_overwrites_what_the_sweep_needs(swept):
    document, where, _ = swept
    for target in (document["model"], where[1] / "ledger.db"):
        assert "would destroy" in refusal("export", "-o", target, *where)


def test_compare_profile_and_replay(swept):
    where = swept[1]
    assert "fails the gate" in tune("compare", "--against", "precision=int8", *where).stdout
    layers = tune_json("profile", *where)["default"]["layers"]
    assert [layer["nodes"] for layer in layers] == [["[bold]\x1b[2J"], ["b"], ["y"]]
    assert "[bold]\\x1b[2J" in tune("profile", *where).stdout
    searches = tune_json("replay", *where)["searches"]
    assert (searches[0]["builds"], searches[0]["behind_best"]) == (8, 0)
    assert "mixed-fast" in tune("replay", *where).stdout


def test_a_wrong_reference_leaves_no_winner(mlp):
    np.savez("in.npz", x=models.normal(4, 32))
    np.savez("out.npz", y=models.normal(4, 8))
    given = ("--inputs", "in.npz", "--reference", "out.npz", "--routes", "fusion=none")
    document = tune_json("sweep", mlp, *given, *ON_CPU, code=3)
    assert (document["verdict"], document["winner"]) == ("none_eligible", None)
    assert document["trials"][0]["latency_ms"]
    tune("export", "-o", "best.onnx", code=3)
    assert not Path("best.onnx").exists()


def test_without_routes_a_sweep_tries_the_models_rewrites(tmp_path):
    path = models.save(models.convnet(), tmp_path / "m.onnx")
    expression = tune_json("sweep", path, "--dry-run", *ON_CPU)["expression"]
    assert {"precision", "fusion", "space_to_depth"} <= set(expression.split(" × "))
    assert "its pattern is not in this model" in refusal("sweep", path, "--routes", "gelu")
    assert "space_to_depth" in tune("knobs", path, *ON_CPU).stdout


def test_a_dry_run_spells_routes_out_and_writes_nothing(mlp):
    Path("sweep.toml").write_text('model = "mlp.onnx"\nroutes = "fusion=[all|none]×precision"')
    plan = tune_json("sweep", "--config", "sweep.toml", "--dry-run", *ON_CPU)
    assert (plan["count"], plan["routes"][0]) == (4, {"fusion": "all", "precision": "fp32"})
    assert not Path(".tune").exists()


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["sweep", "absent.onnx"], "absent.onnx does not exist"),
        (["sweep"], "No model is given"),
        (["sweep", "mlp.onnx", "--routes", "precision=fp61"], "column 11"),
        (["sweep", "mlp.onnx", "--routes", "opt_level", *ON_CPU], "belongs to TensorRT"),
        (["sweep", "mlp.onnx", "--routes", "(" * 33], "32 levels"),
        (["sweep", "mlp.onnx", "--inputs", "mlp.onnx"], "not a readable"),
        (["sweep", "mlp.onnx", "--budget", "-1"], "--budget cannot be"),
        (["show"], "holds no sweeps"),
    ],
)
def test_bad_input_exits_2_and_writes_nothing(mlp, arguments, cause):
    assert cause in refusal(*arguments)
    assert not Path(".tune").exists()


def test_a_damaged_ledger_exits_2(mlp):
    Path(".tune").mkdir()
    Path(".tune/ledger.db").write_bytes(b"junk" * 999)
    for arguments in (["list"], ["sweep", mlp]):
        assert "is damaged" in refusal(*arguments)


@pytest.mark.hardware("a machine with no GPU", present=not has_driver())
def test_without_a_gpu(mlp):
    assert "no NVIDIA GPU driver" in refusal("sweep", mlp, "--device", "cuda", fresh=True)
    assert "--backend auto takes onnxruntime on cpu" in tune("doctor").stdout


def loaded_by(statement):
    program = f"import sys\n{statement}\nprint(*sys.modules)"
    return set(subprocess.check_output([sys.executable, "-c", program], text=True).split())


def test_help_and_the_coordinator_load_no_runtime():
    runtimes = {"onnxruntime", "onnx", "tensorrt_rtx", "cuda.bindings"}
    asking = "from routetune.cli import main; main(['sweep', '--help'], standalone_mode=False)"
    assert not loaded_by(asking) & {*runtimes, "numpy", "sqlalchemy", "rich"}
    assert not loaded_by("from routetune import *") & runtimes
