import numpy as np
import pytest

from support.models import build, normal, signature
from support.rewriting import offered
from support.steps import kinds

pytestmark = pytest.mark.slow

TOKENS = 37
AHEAD = np.arange(TOKENS) - np.arange(TOKENS)[:, None]
HEADS = (2, 3, TOKENS, 24)
GUARD = "nan = IsNaN(p) weights = Where(nan, zero, p)"


def attention(
    masking="masked = Identity(scores)", guard="weights = Identity(p)", more="", **weights
):
    return build(
        signature(4, q=HEADS, k=HEADS, v=HEADS).replace(") =>", f"{more}) =>"),
        f"""kt = Transpose<perm=[0,1,3,2]>(k) raw = MatMul(q, kt) scores = Div(raw, root) {masking}
        p = Softmax<axis=-1>(masked) {guard} mixed = MatMul(weights, v)
        y = Transpose<perm=[0,2,1,3]>(mixed)""",
        root=5.0,
        zero=0.0,
        **weights,
    )


def call_of(steps):
    assert kinds(steps) == "Plan Attention Plan"
    return steps.steps[1]


@pytest.mark.parametrize(
    ("is_seen", "band"),
    [
        (AHEAD < TOKENS, (None, None)),
        (AHEAD <= 0, (None, 0)),
        ((AHEAD <= 0) & (AHEAD > -5), (4, 0)),
        (abs(AHEAD) <= 3, (3, 3)),
    ],
    ids=["idle", "causal", "a causal window", "a window"],
)
def test_a_constant_band_needs_no_bias(bench, is_seen, band):
    model = attention("masked = Add(scores, mask)", GUARD, mask=np.where(is_seen, 0, -np.inf))
    call = call_of(bench.agrees(model, "cudnn_attention"))
    assert (call.before, call.after, call.bias, call.has_keys) == (*band, None, None)


@pytest.mark.parametrize(
    "mask",
    [normal(3, TOKENS, TOKENS), np.where((AHEAD <= 0) & (AHEAD % 2 == 0), 0, -1e9)],
    ids=["a bias for each head", "a band with gaps"],
)
def test_any_other_constant_is_a_bias(bench, mask):
    model = attention("masked = Add(scores, mask)", mask=mask)
    assert call_of(bench.agrees(model, "cudnn_attention")).bias.shape[2:] == (TOKENS, TOKENS)


@pytest.mark.parametrize("first", [(), ("softmax_guard",), ("attention",)], ids=str)
def test_a_mask_may_have_gaps_and_hide_all_of_a_row_s_keys(bench, first):
    mask = "term = Where(seen, zero, hidden) masked = Add(scores, term)"
    model = attention(mask, GUARD, f", bool[2,1,1,{TOKENS}] seen", hidden=-np.inf)
    seen = np.stack([np.arange(TOKENS) % 3 > 0, np.zeros(TOKENS, bool)])[:, None, None]
    call = call_of(bench.agrees(model, *first, "cudnn_attention", seen=seen))
    assert call.bias.shape == (2, 1, 1, TOKENS)


def test_grouped_queries_over_other_keys_are_read_in_place(bench):
    model = build(
        signature(4, q=(2, 4, 5, 16), both=(2, 19, 64)),
        """cut = Reshape(both, heads) first = Transpose<perm=[0,2,1,3]>(cut)
        k, v = Split<axis=1>(first) k5 = Unsqueeze(k, third) v5 = Unsqueeze(v, third)
        ks = Expand(k5, twice) vs = Expand(v5, twice) k4 = Reshape(ks, all) v4 = Reshape(vs, all)
        kt = Transpose<perm=[0,1,3,2]>(k4) raw = MatMul(q, kt) scores = Mul(raw, quarter)
        p = Softmax<axis=-1>(scores) y = MatMul(p, v4)""",
        heads=[2, 19, 4, 16],
        third=[2],
        twice=[2, 2, 2, 19, 16],
        all=[2, 4, 19, 16],
        quarter=0.25,
    )
    call = call_of(bench.agrees(model, "cudnn_attention"))
    assert call.key.buffer == call.value.buffer
    assert call.key.shape == (2, 2, 19, 16)


def test_the_operator_is_taken_unless_it_caps_its_scores(bench):
    def operator(attributes):
        body = f"y = Attention<{attributes}>(q, k, v)"
        return build(signature(4, q=HEADS, k=HEADS, v=HEADS), body, opset=23)

    assert call_of(bench.agrees(operator("is_causal=1"), "cudnn_attention")).after == 0
    assert "cudnn_attention" not in offered(operator("softcap=30.0"))
