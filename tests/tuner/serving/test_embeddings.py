"""Embeddings over OpenAI's protocol and that of Text Embeddings Inference."""

import numpy as np
import openai
import pytest
from huggingface_hub import InferenceClient

from support.raw_data import embedding
from support.server import TOKEN
from support.serving import served

TEXTS = ["the cat", "a dog ran on the mat", ""]
EXPECTED = np.array([embedding(text) for text in TEXTS])
LONG = "the cat sat on the mat " * 3


def unit(vectors):
    return vectors / np.linalg.norm(vectors, axis=-1, keepdims=True)


def test_the_models_are_listed(client):
    assert {each.id: each.task for each in client.models.list()} == {
        "words": "embed",
        "plain": "tensors",
    }
    assert client.models.retrieve("words").object == "model"
    with pytest.raises(openai.NotFoundError, match=r"Choose from words\.") as caught:
        client.embeddings.create(model="text-embedding-3-small", input="a")
    assert caught.value.code == "model_not_found"


@pytest.mark.parametrize("options", [{}, {"encoding_format": "float"}])
def test_openai_gets_the_bundles_vectors(client, options):
    answer = client.embeddings.create(model="words", input=TEXTS, user="me", **options)
    np.testing.assert_allclose([each.embedding for each in answer.data], EXPECTED, atol=1e-6)
    assert [each.index for each in answer.data] == [0, 1, 2]
    assert answer.usage.prompt_tokens == answer.usage.total_tokens == 4 + 8 + 2


def test_a_long_text_is_cut_only_on_request(client):
    with pytest.raises(openai.BadRequestError, match="has 20 tokens"):
        client.embeddings.create(model="words", input=LONG)
    cut = client.embeddings.create(model="words", input=LONG, extra_body={"truncate": True})
    assert cut.usage.prompt_tokens == 12


def test_a_shortened_vector_keeps_its_length(client):
    (only,) = client.embeddings.create(model="words", input=TEXTS[0], dimensions=3).data
    expected = unit(EXPECTED[0, :3]) * np.linalg.norm(EXPECTED[0])
    np.testing.assert_allclose(only.embedding, expected, atol=1e-6)


@pytest.mark.parametrize(
    ("options", "field"),
    [
        ({"extra_body": {"colour": 1}}, "colour"),
        ({"extra_query": {"colour": 1}}, "colour"),
        ({"input": [[1, 2]]}, "input"),
        ({"input": []}, "input"),
        ({"input": None}, "input"),
        ({"dimensions": 7}, "dimensions"),
        ({"dimensions": 0}, "dimensions"),
        ({"encoding_format": "int8"}, "encoding_format"),
        ({"model": "plain"}, "model"),
    ],
)
def test_openai_is_told_the_field_at_fault(client, options, field):
    with pytest.raises(openai.BadRequestError) as caught:
        client.embeddings.create(**{"model": "words", "input": "a"} | options)
    assert (caught.value.param, caught.value.type) == (field, "invalid_request_error")


def test_the_hubs_client_gets_unit_vectors_unless_it_says_otherwise(server):
    extract = InferenceClient(f"{server.url}/embed", token=TOKEN).feature_extraction
    np.testing.assert_allclose(extract(TEXTS), unit(EXPECTED), atol=1e-6)
    np.testing.assert_allclose(extract(TEXTS[0], normalize=False), EXPECTED[:1], atol=1e-6)
    np.testing.assert_allclose(extract(TEXTS, dimensions=2), unit(EXPECTED[:, :2]), atol=1e-6)
    cut = embedding(" ".join(LONG.split()[:10]))
    np.testing.assert_allclose(extract(LONG, truncation_direction="right")[0], unit(cut), atol=1e-6)


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"inputs": LONG, "truncate": False}, "has 20 tokens"),
        ({"inputs": "a", "truncation_direction": "Left"}, "'truncation_direction' must be right"),
        ({"inputs": "a", "colour": 1}, "'colour' is not supported"),
        ({}, "'inputs' is missing"),
    ],
)
def test_tei_is_told_the_cause(server, fields, cause):
    response = server.post("/embed", **fields)
    assert (response.status_code, response.json()["error_type"]) == (400, "Validation")
    assert cause in response.json()["error"]


def test_one_of_several_models_must_be_named(embedder):
    with served({"a": embedder, "b": embedder}) as server:
        assert "'model' is needed. Choose from a, b" in server.post("/embed", inputs="a").text
        assert server.post("/embed?model=b", inputs="a").status_code == 200
        assert server.metric("requests_total", model="b", route="/embed", status="200") == 1
