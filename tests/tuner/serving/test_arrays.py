"""Arrays in JSON are read and written in slices, with the result of doing it at once."""

import json
import threading

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as drawn

from routetune.serving import arrays, kserve

DTYPES = st.sampled_from(["bool", "int8", "uint64", "int64", "float16", "float32", "float64"])
ARRAYS = DTYPES.flatmap(
    lambda dtype: drawn.arrays(
        dtype,
        drawn.array_shapes(min_side=0, max_dims=4, max_side=4),
        elements={"allow_nan": False, "allow_infinity": False},
    )
)


@pytest.fixture(autouse=True)
def tiny_slices(monkeypatch):
    monkeypatch.setattr(arrays, "_SLICE_BYTES", 7)
    monkeypatch.setattr(arrays, "_SLICE_VALUES", 3)


@given(ARRAYS, st.sampled_from([None, 1]))
def test_slices_change_nothing(array, indent):
    assert json.loads(arrays.to_json({"a": array})) == {"a": array.tolist()}
    text = json.dumps(array.tolist(), indent=indent).encode()
    np.testing.assert_array_equal(arrays.flat(memoryview(text), array.dtype), array.ravel())


@pytest.mark.parametrize(
    "text",
    ["5", '"[1]"', '{"a": [1]}', "[[1,2,3],[4]]", "[1,[2]]", "[[[1]],[2]]", "[true]", "[1e6]"],
)
def test_anything_but_even_rows_of_fitting_values_is_refused(text):
    with pytest.raises(ValueError):
        arrays.flat(memoryview(text.encode()), np.dtype("float16"))


@pytest.mark.parametrize(("module", "step"), [(arrays, "flat"), (kserve, "json_response")])
def test_the_server_answers_others_meanwhile(server, monkeypatch, module, step):
    work = getattr(module, step)

    def after_a_health_check(*given):
        if threading.current_thread().name != "http":
            checks.append(server.http.get("/healthz").status_code)
        return work(*given)

    checks = []
    monkeypatch.setattr(module, step, after_a_health_check)
    x = {"name": "x", "datatype": "FP32", "shape": [1, 2], "data": [0, 0]}
    k = {"name": "k", "datatype": "INT32", "shape": [1], "data": [1]}
    answer = server.post("/v2/models/plain/infer", inputs=[x, k], outputs=[{"name": "y"}])
    assert answer.json()["outputs"][0]["data"] == [1, 1]
    assert set(checks) == {200}
