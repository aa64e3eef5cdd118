"""What the default metric learns from the model: its noise, and the rows that it ranks."""

import shutil
from pathlib import Path

import numpy as np
import pytest

from routetune.evaluators.data.samples.workload import Sample, Workload
from routetune.evaluators.gate.warnings import weak_spots
from support import models
from support.models import build, gated, normal, run, run_truly


def prepared(model, **options):
    return models.workload(models.save(model, Path("m.onnx").absolute()), **options)


def centred(source="c = MatMul(x, w)", inputs="float[64,32] x"):
    return build(
        f"({inputs}) => (float[64,64] y, float[64,1] mean)",
        f"{source} y = LayerNormalization(c, ones) mean = ReduceMean<axes=[1]>(y)",
        w=normal(32, 64),
        ones=np.ones(64),
    )


def best_rows(batch=2):
    return build(
        f"(float[{batch},2000,8] x) => (float[{batch},100,8] y)",
        """score = ReduceMax<axes=[2], keepdims=0>(x) best, order = TopK(score, k)
        listed = Unsqueeze(order, last) y = GatherND<batch_dims=1>(x, listed)""",
        k=[100],
        last=[2],
    )


def detections():
    """DETR's post-processing: the best pairs of a query and a class."""
    return build(
        "(float[2,300,20] x, float[2,300,4] b) => "
        "(float[2,100] scores, int64[2,100] labels, float[2,4,100] boxes)",
        """p = Sigmoid(x) all = Reshape(p, flat) scores, picks = TopK(all, k)
        labels = Mod(picks, classes) queries = Div(picks, classes) listed = Unsqueeze(queries, last)
        rows = GatherND<batch_dims=1>(b, listed) boxes = Transpose<perm=[0,2,1]>(rows)""",
        flat=[2, -1],
        k=[100],
        classes=20,
        last=[2],
    )


def suppressed():
    return build(
        "(float[1,1,400] x) => (float[n,4] y, int64[n] index)",
        """kept = NonMaxSuppression(boxes, x, most) index = Gather<axis=1>(kept, two)
        all = Squeeze(boxes) y = Gather(all, index)""",
        boxes=np.float32([[[3 * i, 0, 3 * i + 1, 1] for i in range(400)]]),
        most=[400],
        two=2,
    )


def jittered(model, error=0.004):
    def engine(inputs):
        return run(model, inputs | {"x": inputs["x"] + error * normal(*inputs["x"].shape)})

    return engine


def as_bundled(made):
    """Only the files of the timed sample."""
    bundled = Workload(Path("bundle"), made.info)
    bundled.folder.mkdir()
    for path in made.folder.glob(f"{made.timed_index()}.*.npy"):
        shutil.copy(path, bundled.folder / ("0." + path.name.partition(".")[2]))
    bundled.finish([Sample("its sample", (0,), (0,))])
    return bundled


@pytest.mark.parametrize("model", [centred(), centred("c = Gather(w, x)", "int64[64] x")])
def test_an_output_that_is_zero_up_to_rounding_may_round_otherwise(model):
    made = prepared(model)
    for workload in (made, as_bundled(made)):
        assert gated(lambda x: run_truly(model, x), workload)[0]
    assert not gated(lambda x: run_truly(model, x), made, metric="rel")[0]
    assert not gated(lambda x: run(model, x) | {"mean": np.full((64, 1), 0.003, "f")}, made)[0]
    (warning,) = weak_spots(made, models.criteria(made))
    assert "'mean' is zero up to rounding" in warning


def test_a_tiny_output_is_not_taken_for_noise():
    model = build("(float[64,32] x) => (float[64,8] y)", "y = MatMul(x, w)", w=1e-9 * normal(32, 8))
    assert not gated(lambda x: {"y": run(model, x)["y"] * np.float32(1.05)}, prepared(model))[0]


def test_a_workload_without_hints_gains_them():
    model = centred()
    made = prepared(model, metric="rel")
    assert not gated(lambda x: run_truly(model, x), made)[0]
    assert gated(lambda x: run_truly(model, x), prepared(model))[0]


def test_a_single_value_is_judged_by_its_spread_over_the_samples():
    model = build("(float[1,1] x) => (float[1,1] y)", "y = Add(x, level)", level=1000.0)
    for number in range(16):
        np.save(f"{number}.npy", normal(1, 1, seed=number))
    made = prepared(model, inputs=".")
    assert gated(jittered(model), made)[0]
    assert not gated(lambda x: {"y": np.full((1, 1), 1000, "f")}, made)[0]


@pytest.mark.parametrize("model", [best_rows(), detections(), suppressed()])
def test_near_ties_may_swap_rows_and_cross_the_cut(model):
    made = prepared(model)
    assert not gated(jittered(model), made, metric="rel")[0]
    assert gated(jittered(model), made)[0]
    assert gated(jittered(model), as_bundled(made))[0]
    assert not gated(jittered(model, 0.2), made)[0]


def test_a_runner_up_may_replace_the_last_row_but_no_better_one():
    made = prepared(best_rows())

    def without(rank):
        def engine(inputs):
            order = np.argsort(-inputs["x"].max(2))[:, :101]
            return {"y": np.take_along_axis(inputs["x"], np.delete(order, rank, 1)[..., None], 1)}

        return engine

    assert gated(without(99), made)[0]
    assert "rank 5 is missing" in gated(without(5), made)[1].places["y"]


@pytest.mark.parametrize(
    ("name", "place", "value", "told"),
    [
        ("boxes", np.s_[1, :, 40], 3, "40] is 3"),
        ("boxes", np.s_[1, :, 99], 3, "99] is 3"),
        ("scores", np.s_[0, 50], 0.5, "[0, 50] is 0.5"),
        ("labels", np.s_[0, 50], 77, "[0, 50] is 77"),
    ],
)
def test_a_changed_row_is_refused(name, place, value, told):
    model = detections()
    made = prepared(model)

    def engine(inputs):
        outputs = jittered(model)(inputs)
        outputs[name][place] = value
        return outputs

    reason = models.criteria(made).reason(gated(engine, made)[1])
    assert told in reason


def test_rows_out_of_order_repeated_or_parted_from_their_labels_are_refused():
    model = detections()
    made = prepared(model)

    def taking(order, names):
        return lambda x: {n: v[..., order] if n in names else v for n, v in run(model, x).items()}

    every, ranks = ("scores", "labels", "boxes"), np.arange(100)
    assert (
        "rank 0 comes at 99, after its rank 99 at 0"
        in gated(taking(ranks[::-1], every), made)[1].places["scores"]
    )
    assert not gated(taking(np.where(ranks == 61, 60, ranks), every), made)[0]
    assert not gated(taking(ranks ^ 1, ["labels"]), made)[0]


def test_a_row_in_which_the_reference_magnifies_rounding_counts_for_less():
    # Two large scores of row 5 nearly tie, so its attention hangs in the balance.
    sharpness = np.where(np.arange(64) == 5, 200.0, 1.0)[:, None]
    model = build(
        "(float[64,16] x) => (float[64,32] y)",
        "s = Mul(x, sharpness) p = Softmax(s) y = MatMul(p, w)",
        sharpness=sharpness,
        w=normal(16, 32),
    )
    x = normal(64, 16)
    x[5, :2] = 3.1
    np.save("x.npy", x)
    made = prepared(model, inputs="x.npy")

    def off_in(row, share):
        y = run(model, {"x": x})["y"]
        y[row] *= 1 + share
        return lambda inputs: {"y": y}

    assert gated(off_in(5, 0.2), made)[0]
    assert gated(off_in(5, 0.2), as_bundled(made))[0]
    assert not gated(off_in(5, 1), made)[0]
    assert not gated(off_in(6, 0.2), made)[0]


@pytest.mark.parametrize(("operator", "passes"), [("Softmax", True), ("Tanh", False)])
def test_the_worst_row_has_more_room_after_attention(operator, passes):
    model = build(
        "(float[512,16] x) => (float[512,32] y)",
        f"p = {operator}(x) y = MatMul(p, w)",
        w=normal(16, 32),
    )

    def off_by(share):
        scales = np.where(np.arange(512) == 9, 1 + share, 1).astype("f")[:, None]
        return lambda inputs: {"y": run(model, inputs)["y"] * scales}

    made = prepared(model)
    assert gated(off_by(0.08), made)[0] == passes
    assert not gated(off_by(0.35), made)[0]


def test_an_output_that_hardly_moves_draws_a_warning():
    model = build(
        "(float[4,32] x) => (float[4,8] y)",
        "a = MatMul(x, w) y = Add(a, bias)",
        w=1e-4 * normal(32, 8),
        bias=normal(8),
    )
    made = prepared(model)
    (warning,) = weak_spots(made, models.criteria(made))
    assert "'y' hardly moves across the samples" in warning
