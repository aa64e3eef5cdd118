import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from support.models import build, normal, operators, rel, run, signature
from support.rewriting import applied, equivalent, offered

sizes, batches = st.integers(2, 5), st.sampled_from([1, 3, "N"])
SCORES = [
    "s = MatMul(q, k)",
    "p = MatMul(q, k) s = Div(p, scale)",
    "a = Mul(q, scale) b = Mul(scale, k) s = MatMul(a, b)",
]
GUARD = "bad = IsNaN(w) g = Where(bad, zero, w)"


def attention(shape, keys, scores=SCORES[1], mask=None, softmax="w = Softmax(t)", **changed):
    batch, heads, _, depth = shape
    inputs = {"q": shape, "k": (batch, heads, depth, keys), "v": (batch, heads, keys, depth + 1)}
    masking = "t = Add(s, m)" if mask else "t = Identity(s)"
    inputs |= {"m": mask} if mask else {}
    weights = {"scale": changed.pop("scale", 1.7), "zero": 0.0}
    text = f"{scores} {masking} {softmax} y = MatMul({'g' if GUARD in softmax else 'w'}, v)"
    return build(signature(4, **inputs | changed), text, **weights)


@given(st.tuples(batches, sizes, sizes, sizes), sizes, st.sampled_from(SCORES), st.data())
def test_attention(shape, keys, scores, data):
    batch, heads, rows, _ = shape
    masks = [None, (keys,), (rows, keys), (batch, 1, 1, keys), (1, heads, rows, keys)]
    softmax = data.draw(st.sampled_from(["w = Softmax(t)", f"w = Softmax<axis=3>(t) {GUARD}"]))
    model = attention(shape, keys, scores, data.draw(st.sampled_from(masks)), softmax)
    left = operators(equivalent(model, "attention"))
    assert "Attention" in left
    assert not {"MatMul", "Softmax"} & set(left)


@pytest.mark.parametrize(
    "change",
    [
        {"softmax": "w = Softmax<axis=2>(t)"},
        {"softmax": "w = Sigmoid(t)"},
        {"k": (1, 1, 4, 4)},
        {"scale": -2.0},
        {"scale": np.arange(1.0, 5.0)},
        {"scores": "p = MatMul(q, k) s = Tanh(p)"},
    ],
)
def test_attention_near_misses(change):
    assert "attention" not in offered(attention((2, 2, 4, 4), 4, **change))


def test_attention_with_a_bias_and_a_mask():
    scores = "p = MatMul(q, k) s = Add(bias, p)"
    model = attention((2, 3, 4, 5), 6, scores, (2, 1, 1, 6), bias=(3, 4, 6))
    assert "Softmax" not in operators(equivalent(model, "attention"))


@pytest.mark.parametrize("axis", [2, 3])
def test_an_old_softmax_is_attention_only_over_the_last_axis(axis):
    model = build(
        signature(4, x=("N", "T", 6), k=("N", 2, 3, 5), v=("N", 2, 5, 3)),
        "all = Shape(x) lead = Gather(all, first) form = Concat<axis=0>(lead, heads) "
        "r = Reshape(x, form) q = Transpose<perm=[0,2,1,3]>(r) "
        f"s = MatMul(q, k) w = Softmax<axis={axis}>(s) y = MatMul(w, v)",
        opset=11,
        first=[0, 1],
        heads=[2, 3],
    )
    assert ("attention" in offered(model)) == (axis == 3)
    inputs = {"x": normal(2, 4, 6), "k": normal(2, 2, 3, 5), "v": normal(2, 2, 5, 3)}
    assert rel(run(applied(model, "attention"), inputs)["y"], run(model, inputs)["y"]) < 1e-5


def grouped(batch, shared, group, tokens, depth, axis=2, flat_swap=False):
    """Shapes are computed in the graph, as exporters write them for open dimensions."""
    text = "b = Shape<end=1>(k) t = Shape<start=2, end=3>(k) "
    text += f"wide = Concat<axis=0>(b, {'shared, group' if axis == 2 else 'group, shared'}, t, d) "
    text += "full = Concat<axis=0>(b, heads, t, d) "
    for x in "kv":
        text += f"u{x} = Unsqueeze({x}, axis) e{x} = Expand(u{x}, wide) r{x} = Reshape(e{x}, full) "
    if flat_swap:
        text += "flat = Concat<axis=0>(any, t, d) f = Reshape(rk, flat) "
        text += "back = Concat<axis=0>(b, heads, d, t) "
        text += "g = Transpose<perm=[0,2,1]>(f) kt = Reshape(g, back) "
    else:
        text += "kt = Transpose<perm=[0,1,3,2]>(rk) "
    cache = (batch, shared, tokens, depth)
    return build(
        signature(4, q=(batch, shared * group, 3, depth), k=cache, v=cache),
        text + "s = MatMul(q, kt) w = Softmax(s) y = MatMul(w, rv)",
        shared=[shared],
        group=[group],
        heads=[shared * group],
        d=[depth],
        axis=[axis],
        any=[-1],
    )


@given(batches, st.integers(1, 3), sizes, st.sampled_from([1, 4, "T"]), sizes, st.booleans())
def test_grouped_query(batch, shared, group, tokens, depth, flat_swap):
    model = grouped(batch, shared, group, tokens, depth, flat_swap=flat_swap)
    left = operators(equivalent(model, "grouped_query"))
    assert "Attention" in left
    assert not {"Expand", "MatMul"} & set(left)


@pytest.mark.parametrize("change", [{"axis": 1}, {"group": 1}])
def test_heads_that_are_tiled_or_not_shared_are_left_to_plain_attention(change):
    model = grouped(**{"batch": "N", "shared": 2, "group": 2, "tokens": "T", "depth": 4} | change)
    assert offered(model) & {"attention", "grouped_query"} == {"attention"}


def guarded(shape, fill=0.0, mask="m = Where(keep, zero, low)", low=-np.inf):
    """Two layers, which share a mask."""
    layer = (
        "t{0} = Add({1}, m) w{0} = Softmax(t{0}) bad{0} = IsNaN(w{0}) "
        "p{0} = Where(bad{0}, fill, w{0}) {2} = MatMul(p{0}, v) "
    )
    return build(
        signature(len(shape), x=shape, k=shape),
        f"keep = Greater(k, zero) {mask} {layer.format(1, 'x', 'a')} {layer.format(2, 'x', 'b')} "
        "y = Add(a, b)",
        zero=0.0,
        low=low,
        fill=fill,
        v=normal(shape[-1], 3),
    )


@given(st.lists(sizes, min_size=2, max_size=4), st.sampled_from([-np.inf, -1e4]))
def test_softmax_guard_keeps_the_answer_of_a_fully_masked_row(shape, low):
    keep = normal(*shape)
    keep[0] = -1
    assert "IsNaN" not in operators(equivalent(guarded(shape, low=low), "softmax_guard", k=keep))


@pytest.mark.parametrize("change", [{"fill": 1.0}, {"mask": "m = Where(keep, zero, k)"}])
def test_guard_near_misses(change):
    assert "softmax_guard" not in offered(guarded((2, 4), **change))


def heads(
    batch, tokens, count, depth, biased=(True, True, True), other="x", split=False, form=None
):
    width = count * depth
    weights = {f"w{part}": normal(7, width, seed=i) for i, part in enumerate("qkv")}
    weights |= {f"b{part}": normal(width, seed=i) for i, part in enumerate("qkv")}
    text, sources = "z = Neg(x) ", ("x", other, "z" if other == "n" else "x")
    for part, has_bias, source in zip("qkv", biased, sources, strict=True):
        ending = f"Add(m{part}, b{part})" if has_bias else f"Identity(m{part})"
        text += f"m{part} = MatMul({source}, w{part}) {part} = {ending} "
    if split:
        text = "wide = MatMul(x, w) q, k, v = Split<axis=2>(wide) "
    for part in "qkv":
        text += f"r{part} = Reshape({part}, form) t{part} = Transpose<perm=[0,2,1,3]>(r{part}) "
    return build(
        signature(4, x=(batch, tokens, 7)),
        f"n = Abs(x) {text} s = Mul(tq, tk) y = Sub(s, tv)",
        form=form or [0, 0 if tokens == "T" else tokens, count, depth],
        w=normal(7, 3 * width),
        **weights,
    )


@given(batches, sizes | st.just("T"), sizes, sizes, st.tuples(*[st.booleans()] * 3), st.booleans())
def test_pack_qkv(batch, tokens, count, depth, biased, split):
    left = operators(
        equivalent(heads(batch, tokens, count, depth, biased, split=split), "pack_qkv")
    )
    assert (left.count("MatMul"), left.count("Transpose")) == (1, 1)


def test_products_of_different_inputs_are_not_packed():
    assert "pack_qkv" not in offered(heads(2, 3, 2, 2, other="n"))


def test_a_reshape_that_regroups_open_tokens_is_not_packed():
    assert "pack_qkv" not in offered(heads("N", "T", 2, 2, form=[0, -1, 1, 2]))


def block(batch, tokens, width, tail, middle="c = Relu(b)", index=0):
    return build(
        signature(2 if "Gather" in tail else 3, x=(batch, tokens, width)),
        f"a = MatMul(x, w) b = Add(a, bias) {middle} d = MatMul(c, w) e = Add(d, x) {tail}",
        w=normal(width, width),
        bias=normal(width),
        place=normal(tokens, width),
        index=index,
    )


MIDDLES = ["c = Relu(b)", "c = Add(b, place)", "c = LayerNormalization(b, bias)", "c = Mul(b, b)"]


@given(batches, sizes, st.integers(3, 6), st.sampled_from(MIDDLES), st.integers(-2, 1))
def test_early_slice(batch, tokens, width, middle, index):
    model = block(batch, tokens, width, "y = Gather<axis=1>(e, index)", middle, index)
    left = operators(equivalent(model, "early_slice", 1e-4))
    assert left.index("Slice") < left.index("MatMul")


@pytest.mark.parametrize("middle", ["c = Softmax<axis=1>(b)", "c = CumSum(b, index)"])
def test_a_slice_stops_at_what_mixes_rows(middle):
    model = block(2, 4, 4, "y = Gather<axis=1>(e, index)", middle, 1)
    left = operators(equivalent(model, "early_slice"))
    assert left.index("Slice") > 2


@pytest.mark.parametrize(
    "tail",
    [
        "y = Gather<axis=2>(e, index)",
        "g = Gather<axis=1>(e, index) m = ReduceMean<axes=[1], keepdims=0>(e) y = Add(g, m)",
    ],
)
def test_slice_near_misses(tail):
    assert "early_slice" not in offered(block(2, 4, 4, tail))
