"""A score leaves no output unchecked, and is refused where it could not fail."""

from pathlib import Path

import numpy as np
import pytest

from routetune.configs.settings import make_settings
from routetune.evaluators.errors import ModelError
from routetune.evaluators.gate.criteria import Criteria
from routetune.evaluators.gate.preparation import require_sound
from support.models import normal
from support.scoring import engine, judged, passing_through

LOGITS, PRICE = normal(200, 5), normal(200, 1, seed=1)
OWN = "def hits(outputs, labels):\n    return (outputs['logits'].argmax(1) == labels).mean()\n"


def refusal(outputs, labels=None, **options):
    if labels is not None:
        np.save("labels.npy", labels)
        options["labels"] = "labels.npy"
    Path("own.py").write_text(OWN)
    made = passing_through(outputs, **options)
    try:
        settings = make_settings(None, {"inputs": ".", **options})
        require_sound(settings, made, Criteria.of(settings, made.info))
    except ModelError as error:
        return str(error)
    return ""


@pytest.mark.parametrize("score", ["accuracy", "own.py:hits"])
def test_an_output_that_the_score_does_not_read_is_held_to_a_metric(score):
    Path("own.py").write_text(OWN)
    np.save("labels.npy", LOGITS.argmax(1))
    right = {"logits": LOGITS, "price": PRICE, "count": np.arange(200)}
    made = passing_through(right, 50, score=score, labels="labels.npy")

    def reason(wrong, **bounds):
        return judged(made, engine(made, right | wrong), score, **bounds)[0]

    assert reason({"logits": 3 * LOGITS}) is None
    assert "on 'logits' is not under 0.1" in reason({"logits": 3 * LOGITS}, threshold="logits=0.1")
    assert "on 'price' is not under 0.01" in reason({"price": 1.1 * PRICE})
    assert reason({"price": 1.1 * PRICE}, metric="price=rel", threshold="price=0.2") is None
    assert "output 'count' differs" in reason({"count": np.arange(200) + 1})


@pytest.mark.parametrize(
    ("score", "values", "labels"),
    [
        ("accuracy", PRICE - 9, None),
        ("accuracy", LOGITS + np.float32([9, 0, 0, 0, 0]), None),
        ("accuracy", np.zeros(200, np.int64), None),
        ("recall@2", LOGITS + np.float32([9, 0, 0, 0, 0]), None),
        ("cosine", LOGITS + 50, None),
        ("perplexity", LOGITS / 1000, None),
        ("wer", np.ones((20, 4), np.int64), None),
        ("own.py:hits", LOGITS + np.float32([9, 0, 0, 0, 0]), np.zeros(200, int)),
    ],
)
def test_a_score_that_a_constant_would_pass_is_refused(score, values, labels):
    assert "the same answer would pass" in refusal({"logits": values}, labels, score=score)


@pytest.mark.parametrize("score", ["accuracy", "recall@2", "cosine", "perplexity"])
def test_one_that_it_would_fail_is_not(score):
    assert not refusal({"logits": LOGITS}, score=score)


def test_no_message_recommends_accuracy_for_a_rerankers_scores():
    with pytest.raises(ModelError, match="Leave --score out"):
        passing_through({"logits": PRICE - 9}, score="recall@5")


@pytest.mark.parametrize("score", ["accuracy", "own.py:hits"])
def test_a_reference_at_chance_is_refused_and_a_weak_or_little_tried_one_is_not(score):
    right = LOGITS.argmax(1)
    as_text = right[np.argsort([str(number) for number in range(1, 201)])]
    assert "which is chance" in refusal({"logits": LOGITS}, as_text, score=score)
    half_right = np.where(np.arange(200) % 2, right, as_text)
    assert not refusal({"logits": LOGITS}, half_right, score=score)
    assert not refusal({"logits": LOGITS[:6]}, right[:6], score=score)
