import pytest

from support.models import build, normal, operators, signature
from support.rewriting import equivalent, offered

WEIGHTS = {"w": normal(4, 6), "b": normal(6), "v": normal(6, 5), "c": normal(5)}


@pytest.mark.parametrize(("form", "tolerance"), [("tanh", 1e-5), ("none", 1e-3)])
@pytest.mark.parametrize("shape", [(3, 4), ("N", "T", 4), (2, 3, 2, 4)])
def test_between_products(shape, form, tolerance):
    body = f"""
        p = MatMul(x, w) h = Add(p, b) g = Gelu<approximate="{form}">(h)
        q = MatMul(g, v) y = Add(q, c)
    """
    model = build(signature(len(shape), x=shape), body, opset=20, **WEIGHTS)
    found = operators(equivalent(model, "lean_gelu", tolerance, ranged=True))
    first, second = (index for index, each in enumerate(found) if each == "MatMul")
    assert found[first + 2 : second] == ["Mul", "Add", "Mul", "Tanh", "Mul", "Add"]


def test_between_gemms_with_their_reshapes():
    body = """
        h = Gemm(x, w, b) tokens = Reshape(h, as_tokens) g = Gelu<approximate="tanh">(tokens)
        rows = Reshape(g, as_rows) y = Gemm<transB=1>(rows, turned, c)
    """
    others = {"as_tokens": [2, 3, 6], "as_rows": [6, 6], "turned": normal(5, 6)}
    model = build(signature(2, x=(6, 4)), body, opset=20, **WEIGHTS, **others)
    assert "Gelu" not in operators(equivalent(model, "lean_gelu"))


def test_a_gelu_that_is_read_twice_is_left():
    body = "h = MatMul(x, w) g = Gelu(h) q = MatMul(g, v) y = Concat<axis=1>(q, g)"
    assert "lean_gelu" not in offered(build(signature(2, x=(3, 4)), body, opset=20, **WEIGHTS))
