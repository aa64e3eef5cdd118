import numpy as np
import pytest

from routetune.configs.errors import ConfigError
from routetune.configs.settings import make_settings
from routetune.evaluators.errors import ModelError
from routetune.evaluators.gate import comparison
from routetune.evaluators.gate.accuracy import Accuracy
from routetune.evaluators.gate.criteria import Criteria
from routetune.evaluators.gate.metrics import Metric
from routetune.evaluators.gate.thresholds import require_plausible
from routetune.evaluators.model.specs import ModelInfo, TensorSpec
from support import models

NAN, INF = np.nan, np.inf


def floats(*values):
    return np.array(values, np.float32)


def rules(reference, **options):
    specs = [TensorSpec(name, value.dtype.name, None) for name, value in reference.items()]
    info = ModelInfo((), specs, ())
    return specs, Criteria.of(make_settings(None, options), info)


def compare(outputs, reference, metric="rel"):
    return comparison.compare(outputs, reference, *rules(reference, metric=metric))


def reason(outputs, reference, metric="rel", **options):
    specs, criteria = rules(reference, metric=metric, **options)
    return criteria.reason(comparison.compare(outputs, reference, specs, criteria))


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
@pytest.mark.parametrize("metric", ["auto", "rel"])
def test_relative_losses_hold_at_the_ends_of_float64(metric, scale):
    assert Metric(metric).loss(np.zeros(2), np.full(2, scale)) == pytest.approx(1)


@pytest.mark.parametrize("metric", ["auto", "rel", "l0", "l1", "l2", "lInf", "cos"])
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
    assert accuracy.loss is None
    assert cause in accuracy.fault


def test_names_must_match():
    one = {"y": floats(1)}
    assert "is missing" in compare({}, one).fault
    assert "not in the reference" in compare({**one, "z": floats(1)}, one).fault


def test_matching_non_finite_values_leave_the_rest_to_the_metric():
    assert compare({"y": floats(NAN, -INF, 3)}, {"y": floats(NAN, -INF, 2)}).loss == 0.5


@pytest.mark.parametrize("metric", ["auto", "rel"])
def test_only_zeros_match_an_all_zero_reference(metric):
    assert compare({"y": floats(0)}, {"y": floats(0)}, metric).loss == 0
    assert reason({"y": floats(1e-9)}, {"y": floats(0)}, metric, threshold=1e300)


def test_each_output_must_be_strictly_under_its_threshold():
    outputs, reference = {"a": floats(5), "b": floats(6)}, {"a": floats(4), "b": floats(4)}
    assert reason(outputs, reference, threshold=0.5) == "rel 0.5 on 'b' is not under 0.5"
    assert reason(outputs, reference, threshold=["0.3", "b=0.6"]) is None
    assert "on 'a'" in reason(outputs, reference, threshold="b=0.6")
    assert "lInf 2 on 'b'" in reason(outputs, reference, threshold=0.6, metric="b=lInf")
    assert not Criteria(()).passes(Accuracy({}))
    with pytest.raises(ModelError, match="names 'c'.*They are: a, b"):
        rules(reference, threshold="c=1")


def test_a_mismatch_rate_applies_to_integers_alone():
    outputs, reference = {"i": np.array([1, 2, 3, 9])}, {"i": np.array([1, 2, 3, 4])}
    assert reason(outputs, reference, threshold=0.9)
    assert reason(outputs, reference, mismatch_rate=0.24)
    assert reason(outputs, reference, mismatch_rate="i=0.25") is None


@pytest.mark.parametrize(
    ("metric", "actual", "loss"),
    [
        (Metric("top1"), [[9, 0, 0], [0, 0, 1]], 0),
        (Metric("top1"), [[1, 2, 0], [0, 0, 1]], 0.5),
        (Metric("top1"), [[0, 0, 0], [0, 0, 0]], 1),
        (Metric("topk", top_k=2), [[1, 2, 0], [2, 3, 1]], 0.5),
        (Metric("topk", top_k=3), [[3, 2, 1], [1, 2, 3]], INF),
        (Metric("top1", class_axis=0), [[9, 0, 0], [0, 0, 1]], 0),
        (Metric("kl"), [[13, 12, 11], [1, 2, 3]], 0),
        (Metric("kl"), [[0, 0, 0], [0, 0, 0]], 0.266217),
    ],
)
def test_rankings(metric, actual, loss):
    found = metric.loss(np.float32(actual), np.float32([[3, 2, 1], [1, 2, 3]]))
    assert found == pytest.approx(loss, abs=1e-6)


@pytest.mark.parametrize("shape", [(4, 1), (4, 1, 1), (1, 1, 2, 2)])
@pytest.mark.parametrize(
    ("actual", "reference"),
    [([0.9, 0.6, 0.4, 0.1], [0.9, 0.4, 0.6, 0.1]), ([5, 1, -1, -5], [5, -1, 1, -5])],
)
def test_a_single_column_holds_one_decision_in_each_row(actual, reference, shape):
    actual, reference = floats(*actual).reshape(shape), floats(*reference).reshape(shape)
    assert Metric("top1").loss(actual, reference) == 0.5
    assert Metric("topk").loss(actual, reference) == 0.5
    assert Metric("kl").loss(actual, reference) > 0.04
    for name in ("top1", "topk", "kl"):
        assert Metric(name).loss(reference * np.float32(1.0001), reference) < 1e-6


@pytest.mark.parametrize("metric", ["auto", "top1", "kl"])
def test_any_mask_stands_for_another_unless_no_class_is_left(metric):
    reference = {"y": np.float32([[-1e9, 1, 2], [-INF, 3, 1], [-1e9, -1e9, -1e9]])}
    clamped = np.float32([[-INF, 1, 2], [-65504, 3, 1], [-65504, -65504, -65504]])
    assert reason({"y": clamped}, reference, metric) is None
    assert "NaN or infinity" in reason({"y": clamped}, reference, "rel")
    clamped[2] = -INF
    assert "[2, 0] is -inf where the reference has -1e+09" in reason(
        {"y": clamped}, reference, metric
    )


@pytest.mark.parametrize(
    ("options", "advice"),
    [
        (
            {"metric": "cos", "threshold": 0.99},
            "similarity of at least 0.99, type --threshold 0.01",
        ),
        ({"threshold": 5}, "loss of at most 5%, type --threshold 0.05"),
        ({"metric": "rel", "threshold": 1}, "loss of at most 1%, type --threshold 0.01"),
        ({"metric": "top1", "threshold": 99.5}, "at least 99.5%, type --threshold 0.005"),
        ({"threshold": "b=0.98"}, "type --threshold b=0.02"),
    ],
)
def test_a_similarity_or_a_percentage_is_no_threshold(options, advice):
    criteria = rules({"a": floats(1), "b": floats(1)}, **options)[1]
    with pytest.raises(ConfigError, match=advice):
        require_plausible(criteria)


def test_loose_losses_and_absolute_ones_are_allowed():
    outputs = {"y": floats(1), "i": np.array([1])}
    for options in ({"threshold": 0.5, "mismatch_rate": 0.9}, {"metric": "lInf", "threshold": 5}):
        assert require_plausible(rules(outputs, **options)[1]) is None


def test_kl_takes_probabilities_as_they_are():
    loss = Metric("kl").loss(floats(0.25, 0.75), floats(0.5, 0.5))
    assert loss == pytest.approx(0.5 * np.log(2) + 0.5 * np.log(2 / 3))


def test_the_users_own_metric(tmp_path):
    (tmp_path / "mine.py").write_text(
        "def gap(a, r): return abs(a - r).sum()\n"
        "def lost(a, r): return float('nan')\n"
        "def broken(a, r): return 1 / 0\n"
    )
    outputs, reference = {"y": floats(1, 1)}, {"y": floats(2, 3)}
    assert reason(outputs, reference, metric="mine:gap") == "gap 3 on 'y' is not under 0.01"
    assert "no finite" in reason(outputs, reference, metric="mine.py:lost")
    with pytest.raises(ModelError, match="broken raised ZeroDivisionError"):
        reason(outputs, reference, metric="mine:broken")


@pytest.mark.parametrize("wrong_batch", [1, 4, 9])
def test_the_worst_of_the_min_opt_and_max_shapes_counts(tmp_path, wrong_batch):
    model = models.mlp("N")
    shapes = {"min_shapes": "x:1x32", "opt_shapes": "x:4x32", "max_shapes": "x:9x32"}
    workload = models.workload(models.save(model, tmp_path / "m.onnx"), **shapes)

    def run(inputs):
        y = models.run(model, inputs)["y"]
        return {"y": y * 2 if len(y) == wrong_batch else y}

    assert models.gated(run, workload, metric="rel")[1].loss == pytest.approx(1)
