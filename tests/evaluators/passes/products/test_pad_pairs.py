import pytest

from support.models import build, operators, signature
from support.rewriting import equivalent, offered


@pytest.mark.parametrize(("rows", "is_padded"), [(11, True), (16, False), (5, False)])
def test_the_products_of_all_pairs_are_padded_once(rows, is_padded):
    body = "turned = Transpose<perm=[0,2,1]>(x) y = MatMul(x, turned)"
    model = build(signature(3, x=("N", rows, 4)), body)
    assert ("pad_pairs" in offered(model)) == is_padded
    if is_padded:
        assert operators(equivalent(model, "pad_pairs")).count("Pad") == 1
