import pytest

from support.models import build, normal, signature
from support.rewriting import offered
from support.steps import kinds

pytestmark = pytest.mark.slow


def layer(operator, direction, width, outputs, end, states=""):
    directions, rows = 1 + (direction == "bidirectional"), (3 + (operator == "LSTM")) * width
    settings = f'hidden_size={width}, direction="{direction}"'
    settings += ", linear_before_reset=1" * (operator == "GRU")
    state = directions, 11, width
    return build(
        signature(3, x=(5, 11, 24), first=state),
        f"{outputs} = {operator}<{settings}>(x, w, r, bias{states}) {end}",
        w=normal(directions, rows, 24) / 5,
        r=normal(directions, rows, width) / width**0.5,
        bias=normal(directions, 2 * rows) / 2,
        cell=normal(*state, seed=1),
        side_by_side=[5, 11, -1],
    )


JOINED = "a = Transpose<perm=[0,2,1,3]>(every) y = Reshape(a, side_by_side)"
CASES = {
    "LSTM, both ways": ("LSTM", "bidirectional", 160, "every", JOINED),
    "LSTM, given and giving states": (
        *("LSTM", "reverse", 32, "every, h, c", "y = Add(h, c)", ', "", first, cell'),
    ),
    "GRU": ("GRU", "bidirectional", 64, "every", JOINED, ', "", first'),
    "GRU, its last state": ("GRU", "forward", 32, "every, h", "y = Neg(h)"),
}


@pytest.mark.parametrize(
    ("case", "expected"),
    [
        ("LSTM, both ways", "Pointwise Recurrent Pointwise"),
        ("LSTM, given and giving states", "Pointwise Pointwise Recurrent Pointwise"),
        ("GRU", "Pointwise Pointwise Recurrent Pointwise"),
        ("GRU, its last state", "Pointwise Recurrent Pointwise"),
    ],
)
def test_a_layer_agrees_with_its_node(bench, case, expected):
    assert kinds(bench.agrees(layer(*CASES[case]), "cuda_recurrent")) == expected


def test_another_width_is_left_to_the_back_end():
    assert "cuda_recurrent" not in offered(layer("LSTM", "forward", 40, "every", JOINED))
