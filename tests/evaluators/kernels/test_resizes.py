import numpy as np
import pytest

from support.models import build, signature
from support.rewriting import offered
from support.steps import kinds

pytestmark = pytest.mark.slow


def resize(name, source, mode, size='"", size'):
    settings = f'mode="linear", coordinate_transformation_mode="{mode}"'
    return f'{name} = Resize<{settings}>({source}, "", {size})'


def network(body):
    inputs = signature(4, x=(2, 24, 5, 7), z=(2, 24, 13, 3), u=(2, 24, 1, 2))
    return build(inputs, body, size=[2, 24, 11, 9], scales=np.float32([1, 1, 1.5, 1.5]))


@pytest.mark.parametrize("mode", ["half_pixel", "align_corners", "asymmetric"])
def test_three_that_are_added_need_no_plan_between_them(bench, mode):
    resizes = " ".join(resize(*names, mode) for names in ("ax", "bz", "cu"))
    body = f"{resizes} d = Add(a, b) e = Add(d, c) y = Relu(e)"
    steps = bench.agrees(network(body), "cuda_resizes")
    assert kinds(steps) == "Pointwise " * 3 + "Resize " * 3 + "Pointwise"
    assert steps.steps[5].residual and steps.steps[5].activation == "relu"


def test_a_scale_that_gives_no_whole_size_is_left_to_the_back_end():
    assert "cuda_resizes" not in offered(network(resize("y", "x", "half_pixel", "scales")))
