import pytest

from support.models import build, normal, signature
from support.rewriting import offered
from support.steps import kinds

pytestmark = pytest.mark.slow

CASES = {
    "transposed, 3D": ("ConvTranspose<strides=[2,2,2]>", (1, 16, 3, 5, 7), (16, 8, 2, 2, 2)),
    "transposed, with output padding": (
        "ConvTranspose<strides=[2,2], pads=[1,1,1,1], output_padding=[1,1]>",
        *((2, 8, 5, 7), (8, 8, 3, 3)),
    ),
    "transposed, 1D": ("ConvTranspose<strides=[4], pads=[2,2]>", (2, 16, 11), (16, 8, 8)),
    "other: padded unevenly": ("Conv<pads=[2,2,1,1]>", (2, 32, 9, 7), (8, 32, 4, 4)),
    "other: 1D": ("Conv<pads=[3,3]>", (3, 32, 37), (8, 32, 7)),
    "other: 3D": ("Conv<pads=[0,1,1,0,1,1]>", (1, 32, 3, 5, 7), (8, 32, 1, 3, 3)),
    "other: groups of four": ("Conv<group=8, pads=[1,1,1,1]>", (2, 32, 9, 7), (32, 4, 3, 3)),
    "other: dilated groups": (
        "Conv<group=2, dilations=[2,1], strides=[1,2], pads=[2,1,2,1]>",
        *((2, 32, 9, 11), (16, 16, 3, 3)),
    ),
}


def convolution(operator, shape, weight):
    body = f"a = {operator}(x, w, bias) y = Relu(a)"
    bias = normal(weight["Transpose" in operator])
    return build(signature(len(shape), x=shape), body, w=normal(*weight) / 4, bias=bias)


@pytest.mark.parametrize("case", CASES)
def test_a_convolution_agrees_with_its_node(bench, case):
    model = convolution(*CASES[case])
    (kernel,) = (name for name in offered(model) if name.startswith("cudnn"))
    assert kernel == ("cudnn_other_convolutions" if "other" in case else "cudnn_convolutions")
    assert kinds(bench.agrees(model, kernel)) == "Pointwise Convolution Pointwise"


def test_two_in_a_row_need_no_plan_between_them(bench):
    body = "a = ConvTranspose(x, w) y = ConvTranspose(a, w)"
    model = build(signature(4, x=(1, 8, 5, 3)), body, w=normal(8, 8, 2, 2) / 4)
    assert (
        kinds(bench.agrees(model, "cudnn_convolutions"))
        == "Pointwise Convolution Convolution Pointwise"
    )


@pytest.mark.parametrize("shortcut_first", [True, False])
def test_residual_blocks_need_no_plan_between_their_layers(bench, shortcut_first):
    branches = ["r = Conv<strides=[2,2]>(x, shortcut, wide) s = Add(r, shift)"]
    branches.insert(
        shortcut_first,
        """a = Conv(x, narrowing, narrow) b = Relu(a)
        c = Conv<pads=[1,1,1,1], strides=[2,2]>(b, w, narrow) d = Relu(c)
        e = Conv(d, widening, wide)""",
    )
    body = f"""{" ".join(branches)} f = Add(e, s) g = Relu(f)
    h = Conv(g, narrowing, narrow) i = Conv(h, widening) j = Add(g, i) y = Relu(j)"""
    shapes = {"shortcut": (48, 48, 1, 1), "narrowing": (32, 48, 1, 1), "widening": (48, 32, 1, 1)}
    weights = {name: normal(*shape) / 6 for name, shape in shapes.items()}
    weights |= {"w": normal(32, 32, 3, 3) / 16, "narrow": normal(32), "wide": normal(48)}
    weights["shift"] = normal(48, 1, 1, seed=1)
    model = build(signature(4, x=(2, 48, 7, 5)), body, **weights)
    found = kinds(bench.agrees(model, "cudnn_other_convolutions")).split()
    assert found[0] == found[-1] == "Pointwise"
    assert sorted(found[1:-1]) == ["Convolution"] * 2 + ["Product"] * 4


def test_one_whose_activation_only_the_back_end_can_fuse_is_left_to_it():
    body = "a = Conv(x, w) b = Sigmoid(a) y = Mul(a, b)"
    model = build(signature(4, x=(1, 32, 5, 3)), body, w=normal(32, 32, 1, 1))
    assert "cudnn_other_convolutions" not in offered(model)
