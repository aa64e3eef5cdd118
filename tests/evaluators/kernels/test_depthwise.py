import numpy as np
import pytest

from support.models import build, normal, signature
from support.rewriting import offered
from support.steps import kinds

pytestmark = pytest.mark.slow

CASES = {
    "3×3": ("pads=[1,1,1,1]", (2, 24, 9, 11), (3, 3), "y = HardSwish(a)"),
    "strided, padded unevenly": (
        "pads=[1,1,2,2], strides=[2,2]",
        (3, 8, 10, 7),
        (5, 5),
        "y = Relu(a)",
    ),
    "dilated": (
        "pads=[2,0,2,0], dilations=[2,1]",
        (1, 16, 6, 17),
        (3, 2),
        "y = Clip(a, zero, six)",
    ),
    "1D": ("pads=[15,15]", (3, 8, 37), (31,), "y = Add(a, x)"),
}


def depthwise(attributes, shape, kernel, end, filters=None):
    channels = shape[1]
    return build(
        signature(len(shape), x=shape),
        f"a = Conv<group={channels}, {attributes}>(x, w, bias) {end}",
        w=normal(filters or channels, 1, *kernel) / 2,
        bias=normal(filters or channels),
        zero=0.0,
        six=6.0,
    )


@pytest.mark.parametrize("case", CASES)
def test_it_agrees_with_its_node_and_takes_what_follows(bench, case):
    steps = bench.agrees(depthwise(*CASES[case]), "cuda_depthwise")
    assert kinds(steps) == "Pointwise Depthwise Pointwise"
    assert steps.steps[1].residual or steps.steps[1].activation != "none"


def test_several_filters_for_a_channel_are_left_to_the_back_end():
    assert "cuda_depthwise" not in offered(depthwise(*CASES["3×3"], filters=48))


@pytest.mark.parametrize(
    ("swish", "gate"),
    [("{0}s = Sigmoid({0}) {1} = Mul({0}, {0}s)", "Sigmoid"),
     ("{1} = HardSwish({0})", "HardSigmoid<alpha=0.16666667>")],
    ids=["SiLU", "hard"],
)  # fmt: skip
def test_an_inverted_residual_block_needs_no_plan_between_its_layers(bench, swish, gate):
    """Its image has more pixels than one warp sums, and its channels fill no whole warp."""
    body = f"""a = Conv(x, expand, wide) {swish.format("a", "b")}
    c = Conv<group=40, pads=[1,1,1,1]>(b, w, wide) {swish.format("c", "d")}
    m = ReduceMean<axes=[2,3]>(d) e = Conv(m, squeeze, few) {swish.format("e", "f")}
    g = Conv(f, excite, wide) h = {gate}(g) i = Mul(h, d) j = Conv(i, project) y = Add(j, x)"""
    shapes = {"expand": (40, 16), "squeeze": (11, 40), "excite": (40, 11), "project": (16, 40)}
    weights = {name: normal(*shape, 1, 1) / np.sqrt(shape[1]) for name, shape in shapes.items()}
    weights |= {"w": normal(40, 1, 3, 3) / 2, "wide": normal(40), "few": normal(11)}
    model = build(signature(4, x=(3, 16, 13, 11)), body, **weights)
    names = "cuda_depthwise", "cuda_excitations", "cudnn_other_convolutions"
    assert (
        kinds(bench.agrees(model, *names))
        == "Pointwise Product Depthwise Excitation Product Pointwise"
    )


def test_a_block_that_mixes_tokens_and_images_needs_none_either(bench):
    block = """a{0} = Conv<group=16, pads=[3,3,3,3]>(x{0}, w) b{0} = Transpose<perm=[0,2,3,1]>(a{0})
    c{0} = LayerNormalization(b{0}, gain) d{0} = MatMul(c{0}, v)
    e{0} = Transpose<perm=[0,3,1,2]>(d{0}) x{1} = Add(e{0}, x{0}) """
    body = block.format(0, 1) + block.format(1, 2) + "y = Identity(x2)"
    weights = {"w": normal(16, 1, 7, 7) / 7, "v": normal(16, 16) / 4, "gain": normal(16)}
    model = build(signature(4, x0=(2, 16, 5, 9)), body, **weights)
    steps = bench.agrees(model, "cuda_depthwise", "cuda_norms", "cublas_products")
    assert kinds(steps) == "Pointwise " + "Depthwise Norm Product " * 2 + "Pointwise"
