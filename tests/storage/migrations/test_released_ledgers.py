"""Ledgers of format 0001 open whole, and their sweeps go on."""

import hashlib
import json
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

import routetune
from routetune.evaluators.passes.recipe import Recipe
from routetune.storage.folder import WorkFolder
from support import released
from support.knobs import DOCUMENT
from support.released import DATA, released_part


@pytest.fixture
def finished(monkeypatch):
    return released.unpack("ledger-0001-finished.zip", monkeypatch)


@pytest.fixture
def interrupted(monkeypatch):
    return released.unpack("ledger-0001-interrupted.zip", monkeypatch)["interrupted"]


def execute(statement, *parameters):
    with closing(sqlite3.connect(".tune/ledger.db")) as connection, connection:
        return connection.execute(statement, parameters).fetchall()


def test_ledger_0001():
    with closing(sqlite3.connect("ledger.db")) as connection:
        connection.executescript((DATA / "ledger-0001.sql").read_text())
    result = routetune.show(workdir=".")
    assert (result.verdict, result.winner.id) == ("default_stands", 0)
    assert [trial.status for trial in result.trials] == ["eligible", "inaccurate"]
    report = routetune.write_report(output="report.md", workdir=".").read_text()
    assert "--routes=precision" in report


def test_every_kind_of_sweep_shows_as_it_did(finished):
    assert len(finished) == 6
    for then in finished.values():
        assert released_part(routetune.show(then["sweep"]).to_json(), then) == then


def test_a_finished_sweep_has_nothing_to_resume_and_exports_what_was_measured(finished):
    then = finished["rewritten"]
    assert released_part(routetune.resume(then["sweep"]).to_json(), then) == then
    winner = then["trials"][then["winner"]]
    for format, key in (("engine", "engine_sha256"), ("onnx", "model_sha256")):
        path = routetune.export(then["sweep"], output="out", format=format)
        assert hashlib.sha256(path.read_bytes()).hexdigest() == winner[key]
    bundle = routetune.export(then["sweep"], output="a.bundle", format="bundle")
    assert routetune.verify(bundle, allow=["runtime", "device"])["route"] == winner["route"]


def test_select_and_recheck_keep_the_metric_that_the_sweep_began_with(finished):
    sweep = finished["rewritten"]["sweep"]
    for result in (routetune.select(sweep, threshold=2e-5), routetune.recheck(sweep).now):
        assert result.to_json()["gate"]["metric"] == "rel"
        assert result.winner.route == {"tanh_gelu": "on"}


def test_an_imported_cache_is_still_measured(finished):
    result = routetune.resume(finished["imported"]["sweep"])
    assert [str(trial.route) for trial in result.trials] == ["default", "fusion=none"]


@pytest.mark.parametrize("by_the_same_request", [False, True])
def test_an_interrupted_sweep_is_carried_on(interrupted, by_the_same_request):
    before = routetune.show()
    assert released_part(before.to_json(), interrupted) == interrupted
    if by_the_same_request:
        routes = "fusion × precision × streams=[1|2]"
        after = routetune.sweep("mlp.onnx", routes, metric="rel", max_trials=10)
    else:
        after = routetune.resume(max_trials=10)
    assert (after.id, after.state, len(after.trials)) == (before.id, "complete", 10)
    for old, new in zip(before.trials[:8], after.trials, strict=False):
        assert (old.route, old.loss, old.engine_sha256) == (new.route, new.loss, new.engine_sha256)


@pytest.mark.parametrize(
    ("route", "native_knobs", "expected"),
    [
        (
            {"fusion": "fold", "precision": "mixed-int8", "tf32": "off", "streams": "2"},
            "",
            {
                "rewrites": ("fold_constants",),
                "precision": "int8",
                "float_base": "fp16",
                "build_options": {"tf32": "off"},
                "run_options": {"streams": "2"},
            },
        ),
        (
            {"fusion": "high", "gelu": "on", "-match_ragged_mha": "off"},
            DOCUMENT,
            {
                "rewrites": ("gelu",),
                "build_options": {
                    "-cask_fusion:fc_multi_outputs": "on",
                    "-match_ragged_mha": "off",
                    "-peep:match_gemv_mha": "on",
                },
            },
        ),
    ],
)
def test_a_tensorrt_trial_gets_the_recipe_that_it_had(interrupted, route, native_knobs, expected):
    ((setup,),) = execute("SELECT setup FROM sweeps")
    setup = json.loads(setup)
    setup["machine"] |= {"backend": "tensorrt", "device": "cuda:0", "native_knobs": native_knobs}
    setup["info"]["rewrites"] = {"fold_constants": "", "gelu": ""}
    execute("UPDATE sweeps SET setup = ?", json.dumps(setup))
    execute("UPDATE trials SET route = ? WHERE id = 1", json.dumps(route))
    with WorkFolder.at(".tune").ledger() as ledger:
        assert ledger.trials(interrupted["sweep"])[1].recipe == Recipe(**expected)


@pytest.mark.parametrize("spoilt", ["{", "{}"])
def test_a_ledger_that_cannot_be_migrated_is_left_as_it_is(interrupted, spoilt):
    execute("UPDATE sweeps SET setup = ?", spoilt)
    before = Path(".tune/ledger.db").read_bytes()
    with pytest.raises(routetune.InputError, match="is damaged"):
        routetune.show()
    assert Path(".tune/ledger.db").read_bytes() == before


def test_a_finished_sweep_does_not_answer_a_request_whose_gate_is_now_stricter(monkeypatch):
    shown = released.unpack_unedited("ledger-0002.zip", monkeypatch)
    for name, options in (
        ("plain", {}),
        (
            "scored",
            {"inputs": "rows", "labels": "labels.txt", "score": "accuracy", "max_drop": "10%"},
        ),
    ):
        old = shown[name]
        again = routetune.sweep(
            Path(old["model"]).name, old["routes"], max_trials=1, device="cpu", **options
        )
        assert again.id != old["sweep"]
