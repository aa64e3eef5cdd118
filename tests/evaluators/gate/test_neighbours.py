"""A row's answer must not depend on the rest of its batch, unless the reference's does."""

import numpy as np
import onnx
import pytest
from onnxruntime.quantization import quantize_dynamic

from routetune.evaluators import tasks
from routetune.evaluators.gate import verdict
from support import models
from support.models import build, normal

WEIGHTS = normal(32, 8)
MIXED = "a row's answer depends on the rest of its batch"


def reason(run, made, **options):
    criteria = models.criteria(made, **options)
    task = tasks.over_function(lambda inputs, _: run(inputs), made)
    return criteria.reason(verdict.check(task, made, criteria, calibrated=False))


def product(tmp_path, body="y = MatMul(x, w)", rows=64, **options):
    model = build("(float[N,32] x) => (float[N,8] y)", body, w=WEIGHTS)
    np.save("x.npy", normal(rows, 32, seed=1))
    return models.workload(models.save(model, tmp_path / "m.onnx"), inputs="x.npy", **options)


def rounded(axis):
    """An engine with 10 bits, and one scale for each row or for the whole batch."""

    def run(inputs):
        with np.errstate(all="ignore"):
            step = np.abs(inputs["x"]).max(axis, keepdims=True) / 511
            return {"y": (np.round(inputs["x"] / step) * step) @ WEIGHTS}

    return run


@pytest.mark.parametrize("gate", [{}, {"score": "accuracy", "max_drop": "5%"}])
def test_one_scale_for_a_batch_fails_and_one_for_each_row_passes(tmp_path, gate):
    made = product(tmp_path, **gate)
    assert MIXED in reason(rounded(None), made, **gate)
    assert reason(rounded(1), made, **gate) is None


def test_samples_of_one_row_are_repeated_where_the_engine_takes_a_batch(tmp_path):
    made = product(tmp_path, rows=1, dim="N=1,1,4")
    assert MIXED in reason(rounded(None), made)


def test_an_infinity_must_stay_in_its_row(tmp_path):
    def run(inputs):
        with np.errstate(all="ignore"):
            return {"y": inputs["x"] @ WEIGHTS + 0 * inputs["x"].max()}

    assert "beside infinite values" in reason(run, product(tmp_path))


def test_under_a_score_a_row_must_also_be_right_alone(tmp_path):
    def run(inputs):
        with np.errstate(all="ignore"):
            return {"y": inputs["x"] @ WEIGHTS * (-1 if len(inputs["x"]) == 1 else 1)}

    made = product(tmp_path, score="accuracy", dim="N=1,64,64")
    assert reason(run, made, score="accuracy").endswith(", alone")


def test_a_reference_that_mixes_rows_is_not_held_to_it(tmp_path):
    body = "m = ReduceMean<axes=[0]>(x) c = Sub(x, m) y = MatMul(c, w)"
    made = product(tmp_path, body)
    assert (
        reason(lambda inputs: rounded(None)({"x": inputs["x"] - inputs["x"].mean(0)}), made) is None
    )


def test_tokens_get_other_and_longer_neighbours(tmp_path):
    body = """e = Gather(table, ids) f = Cast<to=1>(mask) u = Unsqueeze(f, last) k = Mul(e, u)
    s = ReduceSum<keepdims=0>(k, one) y = MatMul(s, w)"""
    axes = {"last": np.array([2]), "one": np.array([1])}
    signature = "(int64[16,40] ids, int64[16,40] mask) => (float[16,8] y)"
    model = build(signature, body, table=normal(50, 32), w=WEIGHTS, **axes)
    path = models.save(model, tmp_path / "m.onnx")
    mask = np.tile(np.arange(40) < 3, (16, 1)).astype(np.int64)
    np.savez("s.npz", ids=np.random.default_rng(0).integers(50, size=(16, 40)), mask=mask)
    gate = {"score": "accuracy", "max_drop": "20%"}
    made = models.workload(path, inputs="s.npz", **gate)
    quantize_dynamic(path, "q.onnx", op_types_to_quantize=["MatMul"])
    quantized = onnx.load("q.onnx")
    assert MIXED in reason(lambda inputs: models.run(quantized, inputs), made, **gate)
    assert reason(lambda inputs: models.run(model, inputs), made, **gate) is None


@pytest.mark.parametrize(
    ("body", "split"),
    [
        ("y = MatMul(x, w)", ["x"]),
        ("p = MatMul(x, w) y = Softmax<axis=0>(p)", []),
        ("p = MatMul(x, w) zero = Constant<value_int=0>() y = CumSum(p, zero)", []),
        ("p = MatMul(x, w) n = Size(x) f = Cast<to=1>(n) y = Div(p, f)", []),
    ],
)
def test_a_batch_may_be_split_only_if_no_row_depends_on_it(tmp_path, body, split):
    assert product(tmp_path, body, rows=4, dim="N=1,4,4").row_inputs == split
