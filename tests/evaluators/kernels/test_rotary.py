import pytest

from support.models import build, normal, signature
from support.steps import kinds

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("table", [(11, 48), (2, 1, 11, 48)], ids=["shared", "for each row"])
def test_heads_are_rotated_where_they_lie(bench, table):
    model = build(
        signature(4, x=(2, 11, 3, 48)),
        """heads = Transpose<perm=[0,2,1,3]>(x)
        low = Slice(heads, zero, half, last) high = Slice(heads, half, end, last)
        minus = Neg(high) turned = Concat<axis=-1>(minus, low)
        a = Mul(heads, cos) b = Mul(turned, sin) y = Add(a, b)""",
        zero=[0],
        half=[24],
        end=[1 << 60],
        last=[-1],
        cos=normal(*table),
        sin=normal(*table, seed=1),
    )
    steps = bench.agrees(model, "cuda_rotary")
    assert kinds(steps) == "Pointwise Rotary Pointwise"
    assert not steps.steps[1].x.is_dense
