import numpy as np
import pytest

from support.models import build, normal, operators, signature
from support.rewriting import applied, equivalent, offered

FUTURE = ~np.tri(4, dtype=bool)


def attention(mask=None, masking="t = Add(s, m)", keys=4, **inputs):
    inputs |= {"q": (2, 3, 4, 5), "k": (2, 3, 5, keys), "v": (2, 3, keys, 5)}
    guarded = "w = Softmax(t) bad = IsNaN(w) g = Where(bad, zero, w)"
    body = f"s = MatMul(q, k) {masking} {guarded} y = MatMul(g, v)"
    return build(signature(4, **inputs), body, zero=0.0, **({} if mask is None else {"m": mask}))


@pytest.mark.parametrize("model", [attention(np.zeros((4, 4))), attention(None, "t = Identity(s)")])
def test_a_mask_that_hides_nothing_goes_with_its_guard(model):
    assert operators(equivalent(model, "idle_masks")) == ["MatMul", "Softmax", "MatMul"]


def test_a_mask_that_leaves_each_row_a_key_stays_without_its_guard():
    rewritten = equivalent(attention(np.where(FUTURE, -np.inf, 0)), "idle_masks")
    assert operators(rewritten) == ["MatMul", "Add", "Softmax", "MatMul"]


@pytest.mark.parametrize(
    "model", [attention(np.where(~FUTURE, -np.inf, 0)), attention(None, m=(4, 4))]
)
def test_a_guard_stays_where_a_row_may_be_empty(model):
    assert "idle_masks" not in offered(model)


def test_zeros_that_widen_the_scores_stay():
    model = build(signature(2, x=(1, 4)), "t = Add(x, m) y = Softmax(t)", m=np.zeros((3, 4)))
    assert "idle_masks" not in offered(model)


@pytest.mark.parametrize("hidden", [-np.inf, np.finfo("f").min, -1e4])
def test_causal_mask(hidden):
    rewritten = equivalent(attention(np.where(FUTURE, hidden, 0).astype("f")), "causal_mask")
    assert operators(rewritten) == ["Transpose", "Attention"]
    assert len(rewritten.graph.node[-1].input) == 3


@pytest.mark.parametrize(
    "model",
    [
        attention(np.where(FUTURE, -3.0, 0)),
        attention(np.where(FUTURE.T, -np.inf, 0)),
        attention(np.where(FUTURE, -np.inf, normal(4, 4))),
        attention(np.triu(np.full((4, 6), -np.inf), 3), keys=6),
        attention(None, m=(4, 4)),
    ],
)
def test_other_masks_are_not_causal(model):
    assert "causal_mask" not in offered(model)


@pytest.mark.parametrize(("use", "left"), [("c = Neg(e) y = Add(x, c)", 1), ("y = Add(x, e)", 2)])
def test_a_large_broadcast_is_folded_only_on_the_way_to_another_constant(use, left):
    body = f"e = Expand(one, shape) {use}"
    model = build(signature(2, x=(300, 300)), body, one=1.0, shape=[300, 300])
    assert len(operators(applied(model, "fold_constants"))) == left
