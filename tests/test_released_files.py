"""What commit 1c72a7d4 wrote still opens through the public API, and answers as it did."""

import hashlib
import json

import numpy as np
import pytest

import routetune
from support import parts, released
from support.released import DATA, released_part

ELSEWHERE = ["runtime", "device"]
BUNDLES = ["embedder", "decoder-static", "decoder-growing", "t5", "whisper"]
OF_ONE_FILE = ["plain", "rewritten", "scored", "decoder", "parts-encoder", "parts-decoder"]


@pytest.fixture
def then(name, monkeypatch):
    """What `tune show --json` said of the sweep of this name, whose project is now here."""
    archive = "ledger-0002-decoder.zip" if name == "decoder" else "ledger-0002.zip"
    return released.unpack_unedited(archive, monkeypatch)[name]


def assert_shows(result, then):
    assert released_part(released.unmoved(result.to_json()), then) == then


def exported_sha256(then, format, trial=None):
    path = routetune.export(then["sweep"], output="out", format=format, trial=trial)
    return hashlib.sha256(path.read_bytes()).hexdigest()


@pytest.mark.parametrize("name", BUNDLES)
def test_a_bundle_answers_as_it_did(name):
    with routetune.load(DATA / f"bundle-1-{name}.zip", allow=ELSEWHERE) as engine:
        for then in json.loads((DATA / f"bundle-1-{name}.json").read_text()):
            given = parts.tones(then["given"]) if then["call"] == "transcribe" else then["given"]
            answer = getattr(engine, then["call"])(given, **then["options"])
            if then["call"] == "embed":
                np.testing.assert_allclose(answer, then["answer"], atol=1e-6)
            else:
                assert answer == then["answer"]


@pytest.mark.parametrize("name", BUNDLES)
def test_a_bundle_verifies(name):
    assert routetune.verify(DATA / f"bundle-1-{name}.zip", allow=ELSEWHERE)["verified"]


@pytest.mark.parametrize("name", [*OF_ONE_FILE, "parts", "interrupted"])
def test_every_trial_and_figure_is_still_shown(then):
    assert_shows(routetune.show(then["sweep"]), then)


@pytest.mark.parametrize("name", OF_ONE_FILE)
def test_a_winner_exports_the_bytes_that_were_measured(then):
    winner = then["trials"][then["winner"]]
    assert exported_sha256(then, "engine") == winner["engine_sha256"]
    assert exported_sha256(then, "onnx") == winner["model_sha256"]


@pytest.mark.parametrize("name", ["plain", "rewritten", "scored", "decoder", "parts"])
def test_a_finished_sweep_has_nothing_to_resume_and_its_bundle_verifies(then):
    assert_shows(routetune.resume(then["sweep"]), then)
    bundle = routetune.export(then["sweep"], output="a.bundle", format="bundle")
    verified = routetune.verify(bundle, allow=ELSEWHERE)
    assert verified["verified"]
    assert verified["route"] == then["trials"][then["winner"]]["route"]


@pytest.mark.parametrize(
    ("name", "route"),
    [
        ("rewritten", {"pack_qkv": "on"}),
        ("rewritten", {"precision": "int8"}),
        ("rewritten", {"precision": "int8", "weight_scales": "tensor"}),
        (
            "rewritten",
            {"pack_qkv": "on", "precision": "int8", "smoothing": "on", "calibration": "percentile"},
        ),
        ("decoder", {"static_cache": "on"}),
    ],
)
def test_a_stored_recipe_gives_the_model_that_was_measured(then, route):
    (trial,) = (each for each in then["trials"] if each["route"] == route)
    assert exported_sha256(then, "onnx", trial["id"]) == trial["model_sha256"]


@pytest.mark.parametrize("name", ["rewritten"])
def test_a_model_that_scaled_whole_batches_is_not_passed_off_as_the_measured_one(then):
    (trial,) = (each for each in then["trials"] if each["route"] == {"precision": "int8-dynamic"})
    with pytest.raises(routetune.InputError, match="no longer gives the one that was measured"):
        exported_sha256(then, "onnx", trial["id"])


@pytest.mark.parametrize("name", ["interrupted"])
def test_an_interrupted_sweep_is_carried_on(then):
    before = routetune.show(then["sweep"])
    assert before.state == "incomplete" and 0 < len(before.trials) < 9
    after = routetune.resume(before)
    assert (after.id, after.state, len(after.trials)) == (before.id, "complete", 9)
    now = {trial.id: trial for trial in after.trials}
    for old in before.trials:
        new = now[old.id]
        assert (old.route, old.loss, old.engine_sha256) == (new.route, new.loss, new.engine_sha256)
    bundle = routetune.export(after, output="a.bundle", format="bundle")
    assert routetune.verify(bundle, allow=ELSEWHERE)["verified"]


def test_a_ledger_that_was_migrated_to_0002_shows_and_is_carried_on(monkeypatch):
    shown = released.unpack_unedited("ledger-0002-migrated.zip", monkeypatch)
    assert_shows(routetune.show(), shown["migrated"])
    after = routetune.resume(max_trials=10)
    assert (after.state, len(after.trials)) == ("complete", 10)
