"""An ONNX file of a classifier answers as the files beside it say."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import routetune
from routetune import InputError
from routetune.evaluators import tasks
from routetune.evaluators.data.raw.processor import Processor
from routetune.evaluators.gate.scores.agreement import Agreement
from routetune.evaluators.gate.scores.base import Batch
from support import heads, raw_data

LONG = "the cat sat on the mat the dog ran on the mat"


def scores(answer, classes=heads.CLASSES):
    return [next(each["score"] for each in answer if each["label"] == name) for name in classes]


def softmax(logits):
    return np.exp(logits) / np.exp(logits).sum()


def sigmoid(logits):
    return 1 / (1 + np.exp(-logits))


@pytest.fixture
def task(tmp_path):
    return heads.planned(heads.classifier(tmp_path)).prepared().task()


def test_a_bundle_classifies_with_default_settings(tmp_path):
    model = heads.classifier(tmp_path / "model")
    result = routetune.sweep(model, inputs=heads.samples(model.parent), max_trials=1, jobs=1)
    assert result.to_json()["gate"]["score"] == "agreement"
    expected = softmax(heads.logits("the cat")[:3])
    with routetune.load(routetune.export(output="m.bundle", format="bundle")) as engine:
        assert (engine.task, engine.labels) == ("classify", list(heads.CLASSES))
        best = {"label": heads.CLASSES[expected.argmax()], "score": pytest.approx(expected.max())}
        assert engine.classify("the cat") == [best]
        assert engine.classify(["a dog ran on", "the cat"])[1] == [best]
        assert engine.classify([]) == []


@pytest.mark.parametrize(
    ("classes", "problem", "activation"),
    [
        (heads.CLASSES, "single_label_classification", softmax),
        (heads.CLASSES, "multi_label_classification", sigmoid),
        (heads.CLASSES, "regression", np.asarray),
        (("spam",), None, sigmoid),
    ],
)
def test_the_problem_type_decides_the_scores(tmp_path, classes, problem, activation):
    model = heads.classifier(tmp_path, classes, problem_type=problem)
    task = heads.planned(model, metric="rel").prepared().task()
    logits = heads.logits("a dog")[: len(classes)]
    answer = task.classify("a dog", top_k=None)
    np.testing.assert_allclose(scores(answer, classes), activation(logits), atol=1e-6)
    assert answer == sorted(answer, key=lambda each: -each["score"])
    raw = task.classify("a dog", top_k=9, raw_scores=True)
    np.testing.assert_allclose(scores(raw, classes), logits, atol=1e-6)


def test_a_tuple_is_a_pair_and_a_list_is_two_texts(task):
    pair = task.classify(("a dog", "the mat"), top_k=3)
    expected = softmax(heads.logits("a dog", "the mat")[:3])
    np.testing.assert_allclose(scores(pair), expected, atol=1e-6)
    assert task.classify([["a dog", "the mat"]], top_k=3) == [pair]
    assert task.classify(["a dog", ""]) == [task.classify("a dog"), task.classify("")]


def test_a_long_text_is_refused_unless_it_may_be_cut(task):
    with pytest.raises(InputError, match="index 1 has 14 tokens, .* Give truncate=True"):
        task.classify(["a", LONG])
    assert task.classify(LONG, truncate=True) == task.classify(LONG.rsplit(" ", 2)[0])


@pytest.mark.parametrize("top_k", [0, -1, 1.5, True, "2"])
def test_a_wrong_top_k_is_refused(task, top_k):
    with pytest.raises(InputError, match="top_k cannot be"):
        task.classify("a", top_k=top_k)


def test_images_are_classified_too(tmp_path):
    for colour in raw_data.COLOURS:
        raw_data.photo(Path("photos", f"{colour}.png"), colour)
    task = heads.planned(raw_data.image_model(tmp_path / "model"), "photos").prepared().task()
    answers = task.classify((Path("photos/blue.png"), Path("photos/red.png")))
    assert [best["label"] for (best,) in answers] == ["blue", "red"]


def test_a_processor_that_a_release_stored_leaves_the_model_plain_tensors(tmp_path):
    """It does not say whether the classes exclude each other."""
    planned = heads.planned(heads.classifier(tmp_path))
    folder = planned.settings.processor_folder
    replace(Processor.load(folder), head=None).save(folder)
    assert tasks.recognise(planned.workload.info, folder) == "tensors"


@pytest.mark.parametrize(
    ("spoil", "passes"),
    [(lambda x: x + 5, True), (lambda x: x * 1.5, False), (lambda x: x[:, ::-1], False)],
)
def test_the_gate_holds_the_probabilities_and_not_the_logits(tmp_path, spoil, passes):
    planned = heads.planned(heads.classifier(tmp_path)).prepared()
    reason = planned.reason(lambda inputs, outputs: {"logits": spoil(outputs["logits"])})
    assert (reason is None) if passes else reason.startswith("agreement")


@pytest.mark.parametrize(
    ("is_exclusive", "expected", "found", "cost"),
    [
        (True, [0.7, 0.2, 0.1], [0.6, 0.25, 0.15], 0.1),
        (True, [0.5, 0.4, 0.1], [0.44, 0.46, 0.1], 1),
        (True, [0.505, 0.495], [0.495, 0.505], 0.01),
        (False, [0.9, 0.55], [0.9, 0.45], 1),
        (False, [0.9, 0.8], [0.75, 0.85], 0.15),
    ],
)
def test_agreement_counts_a_changed_class_whole_unless_it_was_a_close_call(
    is_exclusive, expected, found, cost
):
    batch = Batch({}, {"p": np.array([found])}, 1)
    (record,) = Agreement("p", is_exclusive).record(batch, np.array([expected]))
    np.testing.assert_allclose(record, [[cost, 1]])
