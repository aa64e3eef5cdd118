"""The default metric, on arrays that stand for kinds of output."""

import tracemalloc

import numpy as np
import pytest

from routetune.evaluators.gate.auto.loss import judge
from support.models import normal, rel

THRESHOLD = 0.01


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


def softmax(x):
    return np.exp(x) / np.exp(x).sum(-1, keepdims=True)


def detections(x):
    """Four columns of pixels, then scores."""
    return np.concatenate([320 + 100 * x[..., :4], sigmoid(2 * x[..., 4:] - 6)], -1)


def masked(x, constant=-1e9):
    return x + np.where(np.arange(x.shape[-1]) < 3, np.float32(constant), np.float32(0))


def rounded(head, shape, error):
    """An output, and the same with an even error in what its last step reads."""
    x = normal(*shape)
    return head(x + error * normal(*shape, seed=1)), head(x)


HEADS = {
    "plain": (lambda x: x, (32, 1000)),
    "one row": (lambda x: 100 * x, (1, 512)),
    "one column": (lambda x: x, (4096, 1)),
    "vector": (lambda x: x, (300,)),
    "two rows": (lambda x: x, (2, 1000)),
    "mostly bias": (lambda x: normal(1000) + 0.03 * (x + 30 * (x - normal(32, 1000))), (32, 1000)),
    "relu": (lambda x: np.maximum(x + normal(64, 1, 1) - 0.5, 0), (2, 64, 7, 7)),
    "softmax": (lambda x: softmax(1.5 * x), (16, 1000)),
    "outlying features": (lambda x: x * np.where(np.arange(96) == 5, 60, 1), (4, 32, 96)),
    "outlying token": (lambda x: x * np.where(np.arange(512) == 0, 100, 1)[:, None], (1, 512, 96)),
    "image": (lambda x: np.clip(120 + 60 * x, 0, 255), (1, 3, 64, 64)),
    "detections": (detections, (256, 84)),
    "one detection": (detections, (1, 5)),
    "channels first": (lambda x: detections(x).swapaxes(1, 2).copy(), (1, 2100, 84)),
    "masked": (masked, (64, 100)),
}


@pytest.mark.parametrize("kind", HEADS)
def test_an_even_error_of_fp16s_size_passes_and_ten_times_that_does_not(kind):
    assert judge(*rounded(*HEADS[kind], 0.005)).loss < THRESHOLD
    assert judge(*rounded(*HEADS[kind], 0.1)).loss > THRESHOLD


@pytest.mark.parametrize("shape", [(256, 100), (4, 8), (4096, 1), (1, 1000), (2, 21, 32, 32)])
def test_an_even_error_has_the_loss_that_rel_gives_it(shape):
    actual, reference = rounded(lambda x: x, shape, 0.008)
    assert judge(actual, reference).loss == pytest.approx(rel(actual, reference), rel=0.02)


@pytest.mark.parametrize("shape", [(256, 84), (1, 84), (3, 5), (2, 300, 6)])
def test_ruined_scores_beside_pixels_are_refused(shape):
    reference = detections(normal(*shape) + 1)
    actual = reference.copy()
    actual[..., 4:] = 0
    assert rel(actual, reference) < THRESHOLD < judge(actual, reference).loss


def test_a_refusal_names_the_channels_and_two_values():
    reference = detections(normal(1, 500, 84)).swapaxes(1, 2).copy()
    actual = reference.copy()
    actual[:, 4:] = 0
    place = judge(actual, reference).place
    assert "of axis 1 (worst of 80 from 4 to 83)" in place
    assert "is 0 where the reference has 0." in place


@pytest.mark.parametrize("channel", range(0, 20, 3))
def test_each_channel_counts_where_their_scales_form_no_groups(channel):
    reference = normal(64, 20) * np.logspace(-3, 3, 20, dtype=np.float32)
    actual = reference.copy()
    actual[:, channel] *= 1.15
    assert judge(actual, reference).loss > THRESHOLD


@pytest.mark.parametrize("size", [1, 1e-3])
@pytest.mark.parametrize("width", [8, 64, 512])
def test_one_wrong_row_among_thousands_is_named(width, size):
    reference = normal(4096, width)
    reference[1234] *= size
    actual = reference.copy()
    actual[1234] += (0.35 if size == 1 else size) * normal(width)
    found = judge(actual, reference)
    assert rel(actual, reference) < THRESHOLD < found.loss
    assert "1234" in found.place


def test_one_wrong_value_is_named():
    reference = normal(4096, 512)
    actual = reference.copy()
    actual[7, 9] += 0.35
    found = judge(actual, reference)
    assert found.loss > THRESHOLD
    assert (
        f"[7, 9] is {actual[7, 9]:.6g} where the reference has {reference[7, 9]:.6g}" in found.place
    )


@pytest.mark.parametrize(
    ("shape", "offset"),
    [
        *((shape, 100) for shape in [(256, 100), (1, 100), (64, 1), (8, 4), (2, 4, 8, 8)]),
        ((256, 100), -3000),
        ((2, 64, 100), 30 * normal(2, 64, 1) - 100),
    ],
)
def test_an_offset_changes_nothing(shape, offset):
    actual, reference = rounded(lambda x: x, shape, 0.02)
    loss = judge(actual, reference).loss
    assert judge(actual + offset, reference + offset).loss == pytest.approx(loss, rel=0.1)


def test_one_channels_offset_hides_nothing():
    reference = normal(64, 6) + np.float32([1000, 0, 0, 0, 0, 0])
    actual = reference.copy()
    actual[:, 0] = 1000
    assert judge(actual, reference).loss > THRESHOLD


@pytest.mark.parametrize("constant", [-1e4, -1e9, -(2**32), np.finfo(np.float32).min])
def test_masks_may_be_clamped_but_not_lost_and_hide_nothing(constant):
    reference = masked(normal(64, 100), constant)
    assert judge(reference.clip(-65504).astype(np.float16).astype("f"), reference).loss < 1e-3
    assert judge(masked(normal(64, 100, seed=1), constant), reference).loss > 1
    assert "in a mask, [0, 0]" in judge(normal(64, 100), reference).place


def test_large_measurements_are_no_masks():
    reference = normal(64, 4)
    reference[:, 0] = -1e6 * (2 + np.abs(reference[:, 0]))
    assert judge(reference.clip(-65504), reference).loss > 0.9


@pytest.mark.parametrize("shape", [(), (1,), (1, 1), (0, 4), (3, 1, 1), (2, 3, 1, 4, 5)])
def test_any_shape_is_taken(shape):
    reference = np.array(normal(*shape) + 0.1, np.float32)
    assert judge(reference, reference).loss == 0
    assert judge(np.array(-reference), reference).loss > 1 or not reference.size


def test_a_large_output_is_not_copied():
    reference = normal(8, 64, 8000)
    actual = reference * np.float32(1.001)
    tracemalloc.start()
    loss = judge(actual, reference).loss
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert loss == pytest.approx(0.001, rel=0.01)
    assert peak < 0.75 * reference.nbytes
