import pytest

from support.models import build, signature
from support.rewriting import offered
from support.steps import kinds

pytestmark = pytest.mark.slow

FORMS = {
    "silu": "s = Sigmoid(a) g = Mul(a, s)",
    "gelu": "g = Gelu(a)",
    "tanh_gelu": 'g = Gelu<approximate="tanh">(a)',
}


@pytest.mark.parametrize("activation", FORMS)
def test_the_halves_of_one_matrix_are_read_in_place(bench, activation):
    body = f"a, b = Split<axis=-1, num_outputs=2>(x) {FORMS[activation]} y = Mul(b, g)"
    steps = bench.agrees(build(signature(3, x=(3, 19, 48)), body, opset=20), "cuda_gates")
    assert kinds(steps) == "Pointwise Gate Pointwise"
    call = steps.steps[1]
    assert (call.activation, call.gate.buffer) == (activation, call.value.buffer)


def test_a_factor_that_broadcasts_is_no_gate():
    model = build(signature(2, a=(4, 16), b=(4, 1)), "g = Relu(a) y = Mul(g, b)")
    assert "cuda_gates" not in offered(model)
