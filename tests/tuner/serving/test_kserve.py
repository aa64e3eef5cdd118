"""Tensors over KServe's protocol, with Triton's own client."""

import json

import numpy as np
import pytest
import tritonclient.http as triton

from support.serving import AUTHORIZATION

X, K = np.array([[0, 1], [2, -3], [4, 5]], np.float32), np.array([1, 2, 3], np.int32)
INFER = "/v2/models/plain/infer"


@pytest.fixture
def client(server):
    with triton.InferenceServerClient(server.address) as client:
        yield client


def token():
    """The client writes into the headers that it is given."""
    return dict(AUTHORIZATION)


def inputs(binary=(True, True), x=X):
    given = [triton.InferInput("x", x.shape, "FP32"), triton.InferInput("k", K.shape, "INT32")]
    for each, values, is_binary in zip(given, (x, K), binary, strict=True):
        each.set_data_from_numpy(values, is_binary)
    return given


def test_metadata_and_readiness(client):
    assert client.is_server_live() and client.is_server_ready()
    assert client.is_model_ready("plain", headers=token())
    assert not client.is_model_ready("other", headers=token())
    assert client.get_server_metadata(token())["extensions"] == ["binary_tensor_data"]
    described = client.get_model_metadata("plain", headers=token())
    assert described["inputs"] == [
        {"name": "x", "datatype": "FP32", "shape": [-1, 2]},
        {"name": "k", "datatype": "INT32", "shape": [-1]},
    ]
    assert [each["datatype"] for each in described["outputs"]] == ["FP32", "BOOL", "FP32"]


@pytest.mark.parametrize("binary", [(True, True), (False, True), (True, False), (False, False)])
def test_binary_and_json_tensors_mix(client, tensors, binary):
    wanted = map(triton.InferRequestedOutput, ("odd", "y"), binary)
    result = client.infer(
        "plain", inputs(binary), outputs=list(wanted), request_id="7", headers=token()
    )
    np.testing.assert_array_equal(result.as_numpy("y"), tensors.run({"x": X, "k": K})["y"])
    assert result.as_numpy("odd").tolist() == [True, False, True]
    response = result.get_response()
    assert response["id"] == "7"
    assert [("data" not in each) for each in response["outputs"]] == list(binary)


def test_every_output_comes_by_default(client):
    result = client.infer("plain", inputs(), headers=token())
    np.testing.assert_array_equal(result.as_numpy("wide"), np.tile(X, 50_000))


def test_a_bundle_with_another_task_gives_its_tensors_too(server, embedder):
    rows = {"input_ids": [[2, 5, 3]], "attention_mask": [[1, 1, 1]]}
    given = [{"name": n, "datatype": "INT64", "shape": [1, 3], "data": d} for n, d in rows.items()]
    (output,) = server.post("/v2/models/words/infer", inputs=given).json()["outputs"]
    assert output["data"] == embedder.run(rows)["last_hidden_state"].ravel().tolist()


@pytest.mark.parametrize(
    ("options", "named"),
    [
        ({"priority": 1}, "'parameters.priority' is not supported"),
        ({"sequence_id": 1}, "'parameters.sequence_id'"),
        ({"request_compression_algorithm": "gzip"}, "'Content-Encoding'"),
        ({"outputs": [triton.InferRequestedOutput("y", class_count=2)]}, "classification"),
        ({"outputs": [triton.InferRequestedOutput("z")]}, "must be one of y, odd, wide"),
        ({"model_version": "2"}, "There is no route"),
    ],
)
def test_what_cannot_be_honoured_is_named(client, options, named):
    with pytest.raises(triton.InferenceServerException, match=named):
        client.infer("plain", inputs(), headers=token(), **options)


def test_an_infinity_is_not_turned_into_null(client):
    given, as_json = inputs(x=X * 100), [triton.InferRequestedOutput("y", binary_data=False)]
    assert np.isinf(client.infer("plain", given, headers=token()).as_numpy("y")).any()
    with pytest.raises(triton.InferenceServerException, match="'binary_data' is needed"):
        client.infer("plain", given, outputs=as_json, headers=token())


@pytest.mark.parametrize(
    ("change", "rest", "cause"),
    [
        ({"data": [1.5]}, b"", "only values that fit INT32"),
        ({"data": [2**31]}, b"", "only values that fit INT32"),
        ({"data": ["1"]}, b"", "only values that fit INT32"),
        ({"data": [[1], 2]}, b"", "only values that fit INT32"),
        ({"shape": [10**12]}, b"", "does not fit its 1 values"),
        ({"name": "x"}, b"", "earlier input"),
        ({"name": "kk"}, b"", "Did you mean 'k'"),
        ({"datatype": "BYTES"}, b"", "'inputs[1].datatype' must be one of"),
        ({"data": None}, b"", "needs either data or"),
        ({"data": None, "parameters": {"binary_data_size": 4}}, b"ab", "the body has 2 left"),
        ({"data": None, "parameters": {"binary_data_size": 2}}, b"ab", "takes 4 bytes"),
        ({"parameters": {"shared_memory_region": "a"}}, b"", "shared_memory_region"),
        ({}, b"ab", "2 bytes after its last tensor"),
    ],
)
def test_a_wrong_tensor_is_refused(server, change, rest, cause):
    x = {"name": "x", "datatype": "FP32", "shape": [1, 2], "data": [[1, 2.5]]}
    k = {"name": "k", "datatype": "INT32", "shape": [1], "data": [1]}
    head = json.dumps({"inputs": [x, k | change]}).encode()
    headers = {"Inference-Header-Content-Length": str(len(head))}
    response = server.http.post(INFER, content=head + rest, headers=headers)
    assert response.status_code == 400
    assert cause in response.json()["error"]
