import pytest

from support.models import build, normal, signature
from support.steps import kinds

pytestmark = pytest.mark.slow


def test_a_group_norm_takes_a_vector_before_it_and_an_activation_after(bench):
    """Its groups straddle words, and its last run of pixels is short."""
    body = """a = Add(x, vector) b = Reshape(a, grouped) c = InstanceNormalization(b, ones, zeros)
    d = Reshape(c, image) e = Mul(d, gain) f = Add(e, shift) g = Sigmoid(f) y = Mul(f, g)"""
    model = build(
        signature(4, x=(3, 40, 13, 11), vector=(3, 40, 1, 1)),
        body,
        grouped=[0, 4, -1],
        image=[3, 40, 13, 11],
        ones=[1.0] * 4,
        zeros=[0.0] * 4,
        gain=normal(40, 1, 1),
        shift=normal(40, 1, 1, seed=1),
    )
    steps = bench.agrees(model, "cuda_group_norms")
    assert kinds(steps) == "Pointwise Pointwise GroupNorm Pointwise"
    assert steps.steps[2].addend and steps.steps[2].activation == "silu"


def test_an_instance_norm_loses_no_digits_to_a_large_mean(bench):
    body = "y = InstanceNormalization(x, gain, shift)"
    model = build(signature(3, x=(2, 8, 700)), body, gain=normal(8), shift=normal(8, seed=1))
    x = (normal(2, 8, 700) + 500).astype("float16").astype("float32")
    assert kinds(bench.agrees(model, "cuda_group_norms", x=x)) == "Pointwise GroupNorm Pointwise"
