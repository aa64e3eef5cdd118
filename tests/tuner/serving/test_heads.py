"""Rerankers, classifiers and taggers, in the requests of Text Embeddings Inference and in ours."""

from contextlib import ExitStack

import numpy as np
import pytest
from huggingface_hub import InferenceClient

import routetune
from support import heads
from support.server import TOKEN
from support.serving import bundled, served

pytestmark = pytest.mark.slow
PASSAGES = ["the mat", "a dog ran", "the cat sat", "on"]
LONG = "the cat " * 9


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with ExitStack() as stack:
        engines = {}
        for build in (heads.reranker, heads.classifier, heads.tagger):
            folder = tmp_path_factory.mktemp("head")
            bundle = bundled(build(folder), "m", inputs=heads.samples(folder))
            engines[build.__name__] = stack.enter_context(routetune.load(bundle))
            engines[build.__name__].warm_up()
        yield stack.enter_context(served(engines, items=4))


def predictions(*texts, raw=False):
    logits = heads.logits(*texts)[:3]
    scores = logits if raw else np.exp(logits) / np.exp(logits).sum()
    return [
        {"label": heads.CLASSES[n], "score": pytest.approx(scores[n], abs=1e-5)}
        for n in np.argsort(-logits)
    ]


def test_passages_come_best_first_with_their_places(server):
    logits = np.array([heads.logits("cat", each)[0] for each in PASSAGES])
    order = np.argsort(-logits).tolist()
    assert server.post("/rerank", query="cat", texts=PASSAGES).json() == [
        {"index": n, "score": pytest.approx(1 / (1 + np.exp(-logits[n])), abs=1e-5)} for n in order
    ]
    raw = server.post("/rerank", query="cat", texts=PASSAGES, raw_scores=True, return_text=True)
    assert raw.json() == [
        {"index": n, "score": pytest.approx(logits[n], abs=1e-5), "text": PASSAGES[n]}
        for n in order
    ]


def test_predict_takes_a_text_a_pair_or_a_batch(server):
    def predict(inputs, **fields):
        return server.post("/predict", inputs=inputs, **fields).json()

    assert predict("the cat") == predict(["the cat"]) == predictions("the cat")
    assert predict(["cat", "dog"], raw_scores=True) == predictions("cat", "dog", raw=True)
    assert predict([["cat"], ["cat", "dog"]]) == [predictions("cat"), predictions("cat", "dog")]
    for wrong in (["a", "a", "a"], ["a", ["a"]], [[]], []):
        assert "'inputs'" in predict(wrong)["error"]


def test_the_hubs_client_classifies(server):
    classify = InferenceClient(f"{server.url}/predict", token=TOKEN).text_classification
    assert list(map(dict, classify("the cat"))) == predictions("the cat")
    assert list(map(dict, classify("the cat", top_k=1))) == predictions("the cat")[:1]


@pytest.mark.parametrize(
    ("path", "fields"),
    [("/predict", {"inputs": LONG}), ("/rerank", {"query": "a", "texts": [LONG]})],
)
def test_a_long_text_is_cut_unless_that_is_forbidden(server, path, fields):
    assert server.post(path, **fields).status_code == 200
    assert server.post(path, **fields, truncate=False).status_code == 400


def test_entities_and_labels(server):
    (entity,) = server.post("/tag", inputs="the cat sat").json()
    assert (entity["label"], entity["start"], entity["end"]) == ("ANIMAL", 4, 11)
    assert server.post("/tag", inputs=["a", "the cat sat"]).json() == [[], [entity]]
    assert server.http.get("/labels?model=classifier").json() == list(heads.CLASSES)


def test_every_list_is_held_to_the_limit(server):
    many = ["a"] * 5
    assert server.post("/rerank", query="a", texts=many).status_code == 413
    assert server.post("/predict", inputs=[["a"]] * 5).status_code == 413
    assert server.post("/tag", inputs=many).status_code == 413
