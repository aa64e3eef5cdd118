import numpy as np
import pytest

from routetune.evaluators.backends.kernel_cache import KernelCache
from routetune.evaluators.backends.steps.device import Gpu
from routetune.evaluators.kernels.base import Place
from support.models import build, normal, rel, run, signature
from support.rewriting import offered
from support.steps import CACHE, inputs_for, kinds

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


def call_of(steps, before="Pointwise Pointwise Pointwise"):
    assert kinds(steps) == f"{before} Attention Pointwise"
    return steps.steps[-2]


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


def test_shifted_windows_have_a_bias_for_each(bench):
    model = attention(
        "a = Add(scores, bias) b = Reshape(a, windows) c = Add(b, shifts) masked = Reshape(c, all)",
        bias=normal(3, TOKENS, TOKENS),
        shifts=np.where(normal(2, 1, TOKENS, TOKENS) > 1, -100.0, 0),
        windows=[1, 2, 3, TOKENS, TOKENS],
        all=[2, 3, TOKENS, TOKENS],
    )
    call = call_of(bench.agrees(model, "regroup_attention", "cudnn_attention"))
    assert call.bias.shape == (2, 3, TOKENS, TOKENS)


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
    call = call_of(bench.agrees(model, *first, "cudnn_attention", seen=seen), "Plan")
    assert call.bias.shape == (2, 1, 1, TOKENS)


@pytest.mark.parametrize(
    ("is_seen", "band"),
    [(AHEAD < TOKENS, (None, None)), (AHEAD <= 0, (None, 0)), (abs(AHEAD) <= 3, (3, 3))],
    ids=["alone", "causal", "in a window"],
)
def test_padding_goes_as_lengths_and_any_other_mask_is_still_right(bench, is_seen, band):
    mask = "both = And(seen, near) term = Where(both, zero, hidden) masked = Add(scores, term)"
    model = attention(mask, GUARD, f", bool[2,1,1,{TOKENS}] seen", hidden=-np.inf, near=is_seen)
    steps = bench.build(model, "cudnn_padded_attention")
    assert kinds(steps) == "Plan Lengths Attention Pointwise"
    assert (steps.steps[2].before, steps.steps[2].after) == band
    places = np.arange(TOKENS)
    with bench.open() as runner:
        for rows in (
            [places < 34, places < 99],
            [places > 1, places != 7],
            [places < 0, places < 99],
        ):
            inputs = inputs_for(model, seen=np.stack(rows)[:, None, None])
            assert rel(runner.infer(inputs)["y"], run(model, inputs)["y"]) < 3e-3


def test_only_the_queries_that_lengths_do_not_describe_are_computed_again(on_host):
    mask = "term = Where(seen, zero, hidden) masked = Add(scores, term)"
    model = attention(mask, more=f", bool[2,1,1,{TOKENS}] seen", hidden=-1e9)
    call = on_host.build(model, "cudnn_padded_attention").steps[1]
    seen = np.stack([np.arange(TOKENS) < 9, np.arange(TOKENS) != 9])[:, None, None]
    bias = np.where(seen, 0, -65504).astype(np.float16)
    lengths, is_plain = np.zeros(2, np.int32), np.zeros((2, TOKENS), bool)
    arrays = {call.bias: bias, call.lengths: lengths, call.is_plain: is_plain}
    place = Place(1, {view.buffer: array.ctypes.data for view, array in arrays.items()})
    call.prepare(Gpu("cuda:0", KernelCache(CACHE)), place)(place)
    assert lengths[0] == 9 and is_plain[0].all() and not is_plain[1].any()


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
    call = call_of(bench.agrees(model, "cudnn_attention"), "Pointwise Pointwise")
    assert call.key.buffer == call.value.buffer
    assert call.key.shape == (2, 2, 19, 16)


def test_the_operator_is_taken_unless_it_caps_its_scores(bench):
    def operator(attributes):
        body = f"y = Attention<{attributes}>(q, k, v)"
        return build(signature(4, q=HEADS, k=HEADS, v=HEADS), body, opset=23)

    assert call_of(bench.agrees(operator("is_causal=1"), "cudnn_attention")).after == 0
    assert "cudnn_attention" not in offered(operator("softcap=30.0"))
