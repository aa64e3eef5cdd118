import pytest

from support.models import LAYER_NORM, build, normal, signature
from support.rewriting import offered
from support.steps import kinds

pytestmark = pytest.mark.slow

RMS_NORM = """square = Pow(s, two) mean = ReduceMean<axes=[-1]>(square) safe = Add(mean, epsilon)
    root = Sqrt(safe) normed = Div(s, root) n = Mul(normed, gain)"""
FORMS = {
    "the operator": "n = LayerNormalization(s, gain, shift)",
    "written out": LAYER_NORM.replace("(x", "(s") + "g = Mul(normed, gain) n = Add(g, shift)",
    "RMS": RMS_NORM,
}


def normed(form, width, end="y = Neg(n)"):
    return build(
        signature(2, x=(7, width), residual=(7, width)),
        f"a = Add(x, two) s = Add(a, residual) {FORMS[form]} {end}",
        gain=normal(width),
        shift=normal(width, seed=1),
        two=2.0,
        epsilon=0.1,
    )


@pytest.mark.parametrize(
    ("form", "width"),
    [("the operator", 48), ("the operator", 4096), ("written out", 48), ("RMS", 264)],
)
def test_a_norm_takes_the_add_before_it(bench, form, width):
    steps = bench.agrees(normed(form, width), "cuda_norms")
    assert kinds(steps) == "Pointwise Pointwise Norm Pointwise"
    assert steps.steps[2].residual and not steps.steps[2].summed


def test_a_sum_that_is_read_again_is_written_too(bench):
    assert bench.agrees(normed("RMS", 264, "y = Mul(s, n)"), "cuda_norms").steps[2].summed


@pytest.mark.parametrize("width", [20, 4104])
def test_other_widths_are_left_to_the_back_end(width):
    assert "cuda_norms" not in offered(normed("the operator", width))
