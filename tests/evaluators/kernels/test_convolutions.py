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
    "depthwise, 1D": ("Conv<group=8, pads=[3,3]>", (3, 8, 37), (8, 1, 7)),
    "other: dilated groups": (
        "Conv<group=2, dilations=[2,1], strides=[1,2], pads=[2,1,2,1]>",
        *((2, 16, 9, 11), (8, 8, 3, 3)),
    ),
}


def convolution(operator, shape, weight):
    body = f"a = {operator}(x, w, bias) y = Relu(a)"
    return build(signature(len(shape), x=shape), body, w=normal(*weight) / 4, bias=normal(8))


@pytest.mark.parametrize("case", CASES)
def test_a_convolution_agrees_with_its_node(bench, case):
    model = convolution(*CASES[case])
    (kernel,) = (name for name in offered(model) if name.startswith("cudnn"))
    assert kernel == ("cudnn_other_convolutions" if "other" in case else "cudnn_convolutions")
    assert kinds(bench.agrees(model, kernel)) == "Plan Convolution Plan"


def test_two_in_a_row_need_no_plan_between_them(bench):
    body = "a = ConvTranspose(x, w) y = ConvTranspose(a, w)"
    model = build(signature(4, x=(1, 8, 5, 3)), body, w=normal(8, 8, 2, 2) / 4)
    assert kinds(bench.agrees(model, "cudnn_convolutions")) == "Plan Convolution Convolution Plan"


def test_uneven_padding_is_left_to_the_back_end():
    model = convolution("Conv<group=8, pads=[3,0]>", (3, 8, 37), (8, 1, 4))
    assert not any(name.startswith("cudnn") for name in offered(model))
