"""An ONNX file of a cross-encoder scores passages as the files beside it say."""

import json
from pathlib import Path

import numpy as np
import pytest

from routetune import InputError
from routetune.evaluators.errors import UnfitScore
from support import heads, raw_data

PASSAGES = ["the mat", "", "a dog ran on the mat"]
LOGITS = np.array([heads.logits("a cat", passage)[0] for passage in PASSAGES])
IDENTITY = "torch.nn.modules.linear.Identity"


@pytest.fixture
def model(tmp_path):
    return heads.reranker(tmp_path / "model")


@pytest.mark.parametrize(
    ("stated", "expected"),
    [
        ({}, 1 / (1 + np.exp(-LOGITS))),
        ({"sbert_ce_default_activation_function": IDENTITY}, LOGITS),
        ({"sentence_transformers": {"activation_fn": "torch.nn.Tanh"}}, np.tanh(LOGITS)),
    ],
)
def test_the_scores_have_the_models_own_activation(tmp_path, stated, expected):
    task = heads.planned(heads.reranker(tmp_path, **stated)).prepared().task()
    np.testing.assert_allclose(task.rerank("a cat", PASSAGES), expected, atol=1e-6)
    np.testing.assert_allclose(task.rerank("a cat", PASSAGES, raw_scores=True), LOGITS, atol=1e-6)
    assert task.rerank("a cat", PASSAGES[0]) == pytest.approx(expected[0], abs=1e-6)
    assert task.rerank("a cat", []).shape == (0,)


def test_an_activation_that_is_not_known_is_refused(tmp_path):
    model = heads.reranker(tmp_path, sbert_ce_default_activation_function="torch.nn.GELU")
    with pytest.raises(InputError, match="activation_fn is torch.nn.GELU"):
        heads.planned(model).prepared()


def test_the_longer_text_is_cut_at_the_models_limit(model):
    task = heads.planned(model).prepared().task()
    assert task.rerank("a cat", "dog " * 30) == task.rerank("a cat", "dog " * 7)
    with pytest.raises(InputError, match="has 35 tokens"):
        task.rerank("a cat", "dog " * 30, truncate=False)


@pytest.mark.parametrize("call", [(["a"], ["b"]), ("a", [("b", "c")]), ("a", None), ("a", b"b")])
def test_anything_but_texts_is_refused(model, call):
    with pytest.raises(InputError, match="rerank takes"):
        heads.planned(model).prepared().task().rerank(*call)


@pytest.mark.parametrize(
    ("pairs", "options", "task"),
    [(True, {}, "rerank"), (False, {}, "classify"), (True, {"task": "classify"}, "classify")],
)
def test_the_samples_or_the_flag_say_what_one_logit_is(model, pairs, options, task):
    Path("texts.txt").write_text("the cat")
    assert (
        heads.planned(model, None if pairs else "texts.txt", **options).workload.info.task == task
    )


def test_the_gate_holds_the_order_within_each_query(model):
    def by_query(inputs, outputs):
        return {"logits": outputs["logits"] + (inputs["input_ids"][:, 1:2] == 5)}

    planned = heads.planned(model).prepared()
    assert (planned.criteria.score.name, planned.settings.counted) == ("ndcg@10", "24 pairs")
    assert (
        planned.accuracy(lambda *both: {"logits": np.float32(by_query(*both)["logits"])}).loss == 0
    )
    assert planned.reason(lambda _, outputs: {"logits": -outputs["logits"]}).startswith("ndcg@10")


def test_pairs_that_share_no_query_cannot_be_judged_by_their_order(model):
    Path("pairs.jsonl").write_text("\n".join(json.dumps([text, "a"]) for text in heads.TEXTS))
    with pytest.raises(UnfitScore, match="no query has passages that differ"):
        heads.planned(model, "pairs.jsonl").prepared()


@pytest.mark.parametrize("k", [1, 3, 10])
def test_ndcg_is_that_of_scikit_learn(model, k):
    ndcg_score = pytest.importorskip("sklearn.metrics").ndcg_score
    passages = [*heads.TEXTS[:6], heads.TEXTS[0]]  # The two that are the same tie.
    found = [[heads.logits(query, each)[0] for each in passages] for query in ("cat", "dog")]
    labels = np.argsort(np.argsort(found)) // 2
    labels[0, :2], labels[1, -1] = labels[0, 1::-1].copy(), 5
    lines = (
        json.dumps({"query": query, "passages": passages, "labels": own.tolist()})
        for query, own in zip(("cat", "dog"), labels, strict=True)
    )
    Path("labelled.jsonl").write_text("\n".join(lines))
    score = heads.planned(model, "labelled.jsonl", score=f"ndcg@{k}").prepared().accuracy().score
    assert score.value == pytest.approx(ndcg_score(labels, found, k=k))


def test_the_padding_side_does_not_split_a_query(model):
    raw_data.tokenizer(model.parent, padding_side="left")
    lines = [json.dumps({"query": q, "passages": ["cat", "a dog ran"]}) for q in ("on", "the mat")]
    Path("two.jsonl").write_text("\n".join(lines))
    assert heads.planned(model, "two.jsonl").prepared().accuracy().score.value == 1
