"""A sweep on raw samples is judged by its task's own score, where that can tell engines apart."""

from pathlib import Path

import pytest

import routetune
from support import heads, raw_data

ONE_ROUTE = {"device": "cpu", "max_trials": 1, "jobs": 1}


@pytest.fixture
def model(tmp_path):
    Path("texts.txt").write_text("\n".join(heads.TEXTS))
    return raw_data.text_model(tmp_path / "model")


def test_an_embedder_is_judged_by_cosine_and_its_recall_is_reported(model):
    result = routetune.sweep(model, inputs="texts.txt", max_drop="2%", **ONE_ROUTE)
    gate = result.to_json()["gate"]
    assert (gate["score"], gate["max_drop"]) == ("cosine", 0.02)
    assert result.winner.score_result.companions == {"recall@10": 1}


def test_samples_that_a_constant_would_pass_are_held_to_the_metric(model):
    Path("texts.txt").write_text("the cat")
    document = routetune.sweep(model, inputs="texts.txt", **ONE_ROUTE).to_json()
    assert document["gate"]["metric"] == "auto"
    assert "cosine cannot judge by these samples" in " ".join(document["notes"])
    with pytest.raises(routetune.InputError, match="--max-drop is for a score"):
        routetune.select(max_drop="5%")


@pytest.mark.parametrize("options", [{"threshold": 0.02}, {"metric": "cos"}, {"task": "Tensors"}])
def test_what_the_user_names_takes_its_place(model, options):
    assert heads.planned(model, "texts.txt", **options).settings.score is None


@pytest.mark.parametrize(
    ("task", "message"),
    [("embd", "no task 'embd'.* 'embed'"), ("transcribe", "needs a speech .* the task is embed")],
)
def test_a_task_that_the_model_cannot_have_is_refused(model, task, message):
    with pytest.raises(routetune.InputError, match=message):
        heads.planned(model, "texts.txt", task=task)


def test_an_engine_that_is_wrong_only_at_the_largest_shape_is_refused(model):
    def wrong_if_long(inputs, outputs):
        sign = -1 if inputs["input_ids"].shape[1] > 8 else 1
        return {name: sign * value for name, value in outputs.items()}

    swept = heads.planned(model, "texts.txt").prepared()
    assert swept.reason() is None
    assert "on a generated sample at the max shapes" in swept.reason(wrong_if_long)
