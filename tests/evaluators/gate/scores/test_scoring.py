"""How a score decides: its bound, its interval, early stops, and the samples that count."""

import numpy as np
import pytest

from routetune.configs import encoding
from routetune.evaluators import tasks
from routetune.evaluators.data.samples.workload import Split
from routetune.evaluators.gate import verdict
from routetune.evaluators.gate.accuracy import Accuracy
from routetune.evaluators.gate.scores import statistics, stored
from routetune.evaluators.gate.scores.bound import ScoreCheck, ScoreResult
from support import models
from support.models import normal
from support.scoring import engine, judged, passing_through

LOGITS = normal(200, 5)


def with_wrong(rows):
    answers = LOGITS.copy()
    answers[rows] *= -1
    return {"y": answers}


@pytest.fixture
def made():
    return passing_through({"y": LOGITS}, 10, score="accuracy")


def test_the_score_decides_whatever_the_tensors_distance(made):
    reason, accuracy = judged(made, engine(made, {"y": LOGITS * 7 + 3}), "accuracy")
    assert (reason, accuracy.loss, accuracy.score.rows) == (None, 0, 200)


def test_a_stored_result_is_judged_again_under_other_bounds(made):
    reason, accuracy = judged(made, engine(made, with_wrong(slice(6))), "accuracy")
    assert reason == "accuracy 0.97 is 3% worse than the reference's 1, more than 1%"
    accuracy = encoding.decode(encoding.encode(accuracy), Accuracy)
    assert accuracy.loss == pytest.approx(0.03)

    def passes(**bound):
        return models.criteria(made, score="accuracy", **bound).passes(accuracy)

    assert passes(max_drop="3%") and passes(min_score=0.97)
    assert not passes(max_drop="2.9%") and not passes(min_score=0.971)


def test_where_lower_is_better_the_absolute_bound_is_a_ceiling():
    bound = ScoreCheck("wer", None, 0.1)
    assert bound.reason(ScoreResult(0.09, 0.05, True, 10)) is None
    assert bound.reason(ScoreResult(0.11, 0.05, True, 10)) == "wer 0.11 is above 0.1"


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda y: {}, "is missing"),
        (lambda y: {"y": y, "z": y}, "'z' is not in the reference"),
        (lambda y: {"y": y[:5]}, "has the shape 5x5"),
        (lambda y: {"y": y.astype(float)}, "has the type float64"),
        (lambda y: {"y": np.where(y == y.max(), np.inf, y)}, "NaN or infinity"),
    ],
)
def test_the_checks_of_form_stay(made, change, cause):
    reason, accuracy = judged(made, lambda inputs, _: change(inputs["in_y"]), "accuracy")
    assert cause in reason
    assert accuracy.loss is None


def test_a_mask_may_become_minus_infinity():
    masked = np.where(np.arange(5) == 2, np.float32(-1e9), LOGITS)
    made = passing_through({"y": masked}, score="accuracy")
    answers = {"y": np.where(masked < -1e8, -np.inf, masked)}
    assert judged(made, engine(made, answers), "accuracy")[0] is None


def test_no_change_in_few_rows_is_too_few_to_tell(made):
    same = judged(made, engine(made, {"y": LOGITS}), "accuracy")[1].score
    assert ScoreCheck("accuracy", 0.01).doubt(same) is None  # No more rows could tell them apart.
    result = judged(made, engine(made, {"y": 1.01 * LOGITS}), "accuracy")[1].score
    assert result.interval == pytest.approx((0, 1.96**2 / 200), abs=1e-5)
    assert "too few samples" in ScoreCheck("accuracy", 0.01).doubt(result)
    assert ScoreCheck("accuracy", 0.05).doubt(result) is None


@pytest.mark.parametrize(
    ("rows", "lost", "won"), [(30, 0.05, 0), (200, 0.01, 0), (500, 0.06, 0.04)]
)
def test_the_interval_covers_the_true_drop(rows, lost, won):
    draws = np.random.default_rng(0).choice(
        [1.0, -1, 0], (1000, rows), p=[lost, won, 1 - lost - won]
    )
    margins = [statistics.ratio_margin(each, np.ones(rows), 1) for each in draws]
    assert 0.94 < np.mean(abs(draws.mean(1) - (lost - won)) <= margins) <= 1
    assert np.mean(margins) < 2 * 1.96 * np.sqrt((lost + won) / rows)


def test_a_clear_loser_is_dropped_after_a_few_samples_and_a_near_one_is_not():
    made = passing_through({"y": LOGITS}, 2, score="accuracy")
    calls = []
    reason, accuracy = judged(made, engine(made, with_wrong(slice(100, None)), calls), "accuracy")
    assert "scoring stopped" in reason
    assert len(calls) < 10
    assert ScoreCheck("accuracy", 0.99).stopped_too_soon(accuracy.score)
    assert not models.criteria(made, score="accuracy", max_drop="99%").passes(accuracy)
    near = judged(made, engine(made, with_wrong(slice(16))), "accuracy")[1].score
    assert (near.rows, near.stopped_above) == (200, None)


def test_a_loser_by_a_score_of_all_rows_together_is_dropped_too():
    made = passing_through({"y": LOGITS}, 2, score="recall@2")
    calls = []
    reason, _ = judged(made, engine(made, {"y": normal(200, 5, seed=1)}, calls), "recall@2")
    assert "scoring stopped" in reason
    assert len(calls) == 32


def test_an_engine_at_the_limit_is_hardly_ever_stopped():
    """Most samples cost it a little and a few gain it much, which fools a t-test."""
    excesses = np.repeat([0.25, -1.0], [84, 16])
    random = np.random.default_rng(0)
    stops = 0
    for _ in range(300):
        bet = statistics.Bet(excesses.sum(), len(excesses), 1)
        stops += any(bet.is_won_after(each) for each in random.permutation(excesses)[:-1])
    assert stops <= 1


@pytest.mark.parametrize("batch", [10, 200])
def test_the_parts_of_a_repair_share_no_row(batch):
    made = passing_through({"y": LOGITS}, batch, score="accuracy")
    assert stored.can_hold_out(made, calibrated=False)
    for row in (0, 11, 199):
        run = engine(made, with_wrong([row]))
        parts = [
            judged(made, run, "accuracy", split=p)[1].score for p in (Split.TUNING, Split.HELD_OUT)
        ]
        assert [split.rows for split in parts] == [100, 100]
        assert sorted(split.value for split in parts) == [0.99, 1]


def test_a_calibrated_engine_must_also_pass_on_what_it_has_not_seen(made):
    run = engine(made, with_wrong([0, 1]))
    assert judged(made, run, "accuracy")[0] is None
    reason, accuracy = judged(made, run, "accuracy", calibrated=True)
    assert (accuracy.score.value, accuracy.score.unseen.value) == (0.99, 0.98)
    assert "not calibrated on" in reason


def test_a_bundle_is_held_to_the_distance_that_it_had(made):
    criteria = models.criteria(made, score="accuracy")
    in_bundle = criteria.for_bundle(judged(made, engine(made, {"y": LOGITS * 1.1}), "accuracy")[1])
    (made.folder / stored.BASELINE).unlink()

    def reason(gain):
        run = engine(made, {"y": LOGITS * gain})
        task = tasks.over_function(run, made)
        return in_bundle.reason(verdict.check(task, made, in_bundle, calibrated=False))

    assert reason(1.11) is None
    assert reason(1.3) == "rel on 'y' is 0.3, and was under 0.2 when it was scored"
