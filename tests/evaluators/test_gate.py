from types import SimpleNamespace

import numpy as np
import pytest

from routetune.evaluators import gate
from routetune.evaluators.metrics import Metric
from routetune.evaluators.model.specs import TensorSpec
from routetune.evaluators.results import Accuracy
from support import models

NAN, INF = np.nan, np.inf


def floats(*values):
    return np.array(values, np.float32)


def compare(outputs, reference, metric="rel"):
    specs = [TensorSpec(name, value.dtype.name, None) for name, value in reference.items()]
    workload = SimpleNamespace(info=SimpleNamespace(outputs=specs))
    return gate.compare(outputs, reference, workload, Metric(metric))


@pytest.mark.parametrize(
    ("metric", "loss"),
    [
        ("rel", 5**0.5 / 5),
        ("l0", 2 / 3),
        ("l1", 1.0),
        ("l2", 5 / 3),
        ("lInf", 2.0),
        ("cos", 1 - 17 / (5 * 14**0.5)),
    ],
)
@pytest.mark.parametrize("repeats", [1, 50_000])
def test_metrics(metric, loss, repeats):
    actual, reference = np.tile(floats(3, 2, 1), repeats), np.tile(floats(3, 4, 0), repeats)
    assert Metric(metric).loss(actual, reference) == pytest.approx(loss)


@pytest.mark.parametrize("scale", [1e-200, 1e200])
def test_rel_holds_at_the_ends_of_float64(scale):
    assert Metric().loss(np.zeros(2), np.full(2, scale)) == pytest.approx(1)


@pytest.mark.parametrize("metric", ["rel", "l0", "l1", "l2", "lInf", "cos"])
@pytest.mark.parametrize(
    ("actual", "reference", "cause"),
    [
        (floats(1, NAN), floats(1, 2), "NaN or infinity"),
        (floats(1, 2), floats(1, NAN), "NaN or infinity"),
        (floats(1, INF), floats(1, -INF), "NaN or infinity"),
        (floats(NAN, 1), floats(INF, 1), "NaN or infinity"),
        (floats(1), floats(1, 1), "shape 1, not 2"),
        (np.ones(2), floats(1, 1), "type float64"),
        (np.array([2**53]), np.array([2**53 + 1]), "1 of 1 exact"),
        (np.array([True, False]), np.array([True, True]), "1 of 2 exact"),
    ],
)
def test_no_threshold_passes(actual, reference, cause, metric):
    accuracy = compare({"y": actual}, {"y": reference}, metric)
    assert not accuracy.passes(1e300)
    assert cause in accuracy.fault


def test_names_must_match():
    one = {"y": floats(1)}
    assert "is missing" in compare({}, one).fault
    assert "not in the reference" in compare({**one, "z": floats(1)}, one).fault


def test_matching_non_finite_values_leave_the_rest_to_the_metric():
    assert compare({"y": floats(NAN, -INF, 3)}, {"y": floats(NAN, -INF, 2)}).loss == 0.5


def test_only_zeros_match_an_all_zero_reference():
    assert compare({"y": floats(0)}, {"y": floats(0)}).loss == 0
    assert not compare({"y": floats(1e-9)}, {"y": floats(0)}).passes(1e300)


def test_the_worst_output_must_be_strictly_under_the_threshold():
    accuracy = Accuracy({"a": 0.001, "b": 0.01})
    assert accuracy.passes(0.0101)
    assert accuracy.reason("rel", 0.01) == "rel 0.01 on 'b' is not under 0.01"
    assert not Accuracy({}).passes(1)


@pytest.mark.parametrize("wrong_batch", [1, 4, 9])
def test_the_worst_of_the_min_opt_and_max_shapes_counts(tmp_path, wrong_batch):
    model = models.mlp("N")
    shapes = {"min_shapes": "x:1x32", "opt_shapes": "x:4x32", "max_shapes": "x:9x32"}
    workload = models.workload(models.save(model, tmp_path / "m.onnx"), **shapes)

    def run(inputs):
        y = models.run(model, inputs)["y"]
        return {"y": y * 2 if len(y) == wrong_batch else y}

    assert gate.check(run, workload, Metric(), calibrated=False).loss == pytest.approx(1)


def test_a_threshold_that_zeros_pass_draws_a_warning(tmp_path):
    model = models.build(models.signature(2, x=(2, 20000)), "y = Softmax(x)")
    workload = models.workload(models.save(model, tmp_path / "m.onnx"))
    assert gate.blind_spots(workload, Metric("rel"), 0.01) == []
    assert "An all-zero 'y' would pass" in gate.blind_spots(workload, Metric("lInf"), 0.01)[0]
