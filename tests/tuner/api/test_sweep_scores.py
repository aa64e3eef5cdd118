"""Sweeps that a score decides, and the rules for repairs and for generated samples."""

import json
import re
import zipfile
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import routetune
from routetune.evaluators.gate.scores.bound import ScoreCheck, ScoreResult
from routetune.storage.folder import WorkFolder
from support import models
from support.cli import refusal, said, unwrapped
from support.models import build, normal, run, save

ROWS, BATCHES = 8, 50


@pytest.fixture
def labelled(mlp):
    """A classifier that is right on 92% of its labels."""
    save(model := models.mlp(ROWS), mlp)
    Path("samples").mkdir()
    answers = []
    for number in range(BATCHES):
        np.save(f"samples/{number}.npy", x := normal(ROWS, 32, seed=number))
        answers += run(model, {"x": x})["y"].argmax(1).tolist()
    labels = [(answer + (row % 25 < 2)) % 8 for row, answer in enumerate(answers)]
    Path("labels.txt").write_text("\n".join(map(str, labels)))
    return {"inputs": "samples", "labels": "labels.txt", "score": "accuracy"}


def test_the_score_decides_and_is_shown_everywhere(sweep, labelled):
    result = sweep("micros=500 error=500", **labelled)  # Scaled logits choose the same classes.
    assert (result.samples, result.reference_score) == (BATCHES, 0.92)
    assert (result.winner.id, result.winner.score, result.winner.loss) == (1, 0.92, 0)
    document = result.to_json()
    assert (document["samples"], document["reference_score"]) == (BATCHES, 0.92)
    assert document["trials"][1]["score"] == 0.92
    assert "accuracy is 0.92 over 400 rows, the same as the reference's" in unwrapped("show")
    for name in ("r.html", "r.md"):
        assert "accuracy within 1% of the" in routetune.write_report(output=name).read_text()
    assert routetune.write_report(output="r.csv").read_text().splitlines()[1].endswith(",0.92")


def test_the_bound_on_offer_covers_the_samples_that_were_not_calibrated_on(sweep, labelled):
    result = sweep("micros=500 flip=on", **labelled)
    score = ScoreResult(0.985, 1, False, 400, unseen=ScoreResult(0.978, 1, False, 200))
    with WorkFolder.at(".tune").ledger() as ledger:
        loser = ledger.trials(result.id)[1]
        accuracy = replace(loser.accuracy, losses={"drop": 0.015}, score=score)
        ledger.save_trials(result.id, [replace(loser, accuracy=accuracy)])
    assert {"--max-drop": "2.3%"} in [each.options for each in routetune.show().summary.advice]


def test_select_takes_another_bound_and_scores_an_early_loser_again(sweep, labelled):
    strict = sweep("micros=500 flip=on", **labelled)
    assert (strict.winner.id, strict.trials[1].status) == (0, "inaccurate")
    assert strict.to_json()["trials"][1]["score_detail"]["stopped_early"]
    loose = routetune.select(max_drop="15%")
    assert "more than 15%, so scoring stopped" in loose.trials[1].reason
    assert "the same answer would pass" in refusal("select", "--min-score", "0")
    assert routetune.select(strict, min_score=0.95).winner is None
    assert "--threshold would do nothing" in refusal("select", "--threshold", "0.1")


def test_an_output_that_the_score_does_not_read_is_bounded_by_select_and_verify(mlp, labelled):
    text = "a = MatMul(x, w) y = Identity(a) price = MatMul(x, v)"
    weights = {"w": normal(32, 8), "v": normal(32, 1)}
    save(build("(float[8,32] x) => (float[8,8] y, float[8,1] price)", text, **weights), mlp)
    options = {"inputs": "samples", "score": "y=accuracy", "threshold": "price=1e-5"}
    strict = routetune.sweep(mlp, "precision=int8-dynamic", device="cpu", max_drop="5%", **options)
    assert "on 'price' is not under 1e-05" in strict.trials[1].reason
    assert [check["output"] for check in strict.to_json()["gate"]["checks"]] == ["price"]
    assert routetune.select(threshold="price=0.2").trials[1].status == "eligible"
    assert "would do nothing" in refusal("select", "--threshold", "y=0.1")
    bundle = routetune.export(output="a.bundle", format="bundle")
    with zipfile.ZipFile(bundle) as archive:
        (check,) = json.loads(archive.read("manifest.json"))["checks"]
    assert (check["output"], check["threshold"]) == ("price", 0.2)
    assert routetune.verify(bundle)["verified"]


def test_the_verdict_counts_the_decisions_that_changed(sweep, labelled):
    result = sweep("micros=500", inputs="samples")
    assert "It changes 0 of the reference's 400 decisions in 'y'." in said(result)


def test_other_labels_are_another_sweep(sweep, labelled):
    sweep("micros=500", max_trials=1, **labelled)
    Path("labels.txt").write_text("0\n" * ROWS * BATCHES)
    with pytest.raises(routetune.InputError, match="a change in the score or its labels"):
        routetune.resume()


def test_a_scored_bundle_verifies(mlp, labelled):
    routetune.sweep(mlp, "fusion=none", device="cpu", **labelled)
    assert routetune.verify(routetune.export(output="a.bundle", format="bundle"))["verified"]


def test_a_threshold_that_is_a_similarity_is_refused(mlp):
    assert "0.01" in refusal("sweep", mlp, "--metric", "cos", "--threshold", "0.99")


def test_int8_from_generated_samples_wins_only_if_it_is_written_out(sweep):
    unasked = sweep("precision micros=1000 + precision micros=500", threshold=0.3)
    int8 = unasked.trials[3]
    assert (int8.route["precision"], int8.status) == ("int8", "inaccurate")
    assert "calibrated on generated samples" in int8.reason
    assert "precision" not in unasked.winner.route
    assert routetune.select(threshold=0.4).trials[3].status == "inaccurate"

    asked = sweep("precision=int8 micros=500", threshold=0.3)
    assert asked.winner.route["precision"] == "int8"
    assert "calibrated on generated samples. It may be wrong on real ones" in said(asked)

    np.save("x.npy", normal(4, 32))
    real = sweep("precision micros=500", threshold=0.3, calibration="x.npy")
    assert {trial.status for trial in real.trials} == {"eligible"}


def test_the_advice_on_samples_is_given_once_and_fits_those_that_were_given(sweep):
    routes = "precision micros=500"
    np.save("x.npy", normal(4, 32))
    for given, advice in (({}, "Give real ones"), ({"inputs": "x.npy"}, "Give more")):
        sweep(routes, threshold=0.3, **given)
        with WorkFolder.at(".tune").ledger() as ledger:
            int8 = next(t for t in ledger.trials(ledger.sweep(None).id) if t.is_unproven)
            ledger.save_trials(ledger.sweep(None).id, [replace(int8, cost=0.01)])
        shown = unwrapped("show")
        assert "An 8-bit route may be faster" in shown
        assert re.findall(r"Give [\w ]+ with --inputs", shown) == [f"{advice} with --inputs"]


def test_an_unchanged_model_has_no_interval_and_a_better_score_no_drop(sweep, labelled):
    verdict = said(sweep("inert=off", inputs="samples/0.npy", score="accuracy"))
    assert "Its accuracy is 1 over 8 rows, the same as the reference's" in verdict
    assert "interval" not in verdict and "too few" not in verdict
    better = ScoreResult(1.0, 0.75, False, 4, (-1.2, 0.6))
    assert "33.3% better than the reference's 0.75" in ScoreCheck("accuracy").describe(better)


def test_a_repair_is_judged_on_samples_that_it_was_not_tuned_on(sweep, mlp):
    """The second sample is the only one that the first layer's 8-bit range cannot hold."""
    text = "a = MatMul(x, w) b = Tanh(a) y = MatMul(b, v)"
    weights = {"w": normal(32, 32) / 6, "v": normal(32, 8) / 6}
    save(build("(float[4,32] x) => (float[4,8] y)", text, **weights), mlp)
    Path("samples").mkdir()
    np.save("calibration.npy", 1.5 * normal(4, 32, seed=9))
    for number in range(4):
        np.save(f"samples/{number}.npy", normal(4, 32, seed=number) * (8 if number == 1 else 1))
    samples = {"inputs": "samples", "calibration": "calibration.npy"}
    result = sweep("precision=mixed-int8 micros=500", metric="rel", threshold=0.1, **samples)
    assert (result.winner.id, result.winner.repair.keep) == (1, ("a",))
    assert 0 < result.winner.held_out.loss < 0.1
    assert "On samples held out from its repair, its loss is" in said(result)
