import math

import pytest
from hypothesis import given
from hypothesis import strategies as st

from routetune.evaluators import passes
from support.models import build, normal, operators, signature
from support.rewriting import equivalent, offered

shapes = st.lists(st.integers(3, 6), min_size=2, max_size=4)
NUMBERS = {"one": 1.0, "two": 2.0, "three": 3.0, "half": 0.5, "root2": math.sqrt(2)}
NUMBERS |= {"inverse": math.sqrt(0.5), "cubic": 0.044715, "slope": math.sqrt(2 / math.pi)}
SQUARES = ["q = Pow(c, two)", "q = Mul(c, c)"]
DIVISIONS = [
    "n = Div(c, r)",
    "i = Reciprocal(r) n = Mul(i, c)",
    "i = Div(one, r) n = Mul(c, i)",
]
ERF = ["s = Div(x, root2) e = Erf(s)", "s = Mul(inverse, x) e = Erf(s)"]
TANH = [
    f"{cube} k = Mul(c, cubic) i = Add(x, k) s = Mul(slope, i) e = Tanh(s)"
    for cube in ("c = Pow(x, three)", "q = Mul(x, x) c = Mul(x, q)")
]
PRODUCTS = [
    "p = Mul(x, g) y = Mul(p, half)",
    "p = Mul(half, x) y = Mul(p, g)",
    "p = Mul(half, g) y = Mul(x, p)",
]


def norm(shape, axes, centre, square=SQUARES[0], divide=DIVISIONS[0], tail=2, epsilon=1e-5):
    first = f"m = ReduceMean<axes={centre}>(x) c = Sub(x, m)" if centre else "c = Neg(x)"
    last = ["y = Neg(n)", "y = Mul(gain, n)", "t = Mul(n, gain) y = Add(t, shift)"][tail]
    span = [shape[axis] if axis in axes else 1 for axis in range(min(axes), 0)]
    return build(
        signature(len(shape), x=shape),
        f"{first} {square} v = ReduceMean<axes={axes}>(q) e = Add(v, epsilon) r = Sqrt(e) "
        f"{divide} {last}",
        gain=normal(*span),
        shift=normal(*span, seed=1),
        epsilon=epsilon,
        **NUMBERS,
    )


forms = st.tuples(
    st.sampled_from(SQUARES),
    st.sampled_from(DIVISIONS),
    st.integers(0, 2),
    st.sampled_from([1e-12, 1e-5, 0.5]),
)


@given(shapes, st.sampled_from([[-1], [-2, -1], [-2]]), forms)
def test_layer_norm(shape, axes, form):
    left = operators(equivalent(norm(shape, axes, axes, *form), "layer_norm"))
    assert set(left) - {"Transpose", "Neg"} == {"LayerNormalization"}


@given(shapes, st.sampled_from([[-1], [-2, -1]]), forms)
def test_rms_norm(shape, axes, form):
    left = operators(equivalent(norm(shape, axes, None, *form), "rms_norm"))
    assert set(left) - {"Add", "Neg"} == {"RMSNormalization"}


@pytest.mark.parametrize(
    ("name", "axes", "centre", "change"),
    [
        ("layer_norm", [-1], [-2], {}),
        ("layer_norm", [-1], None, {}),
        ("layer_norm", [-3, -1], [-3, -1], {}),
        ("layer_norm", [-1], [-1], {"square": "q = Pow(c, three)"}),
        ("layer_norm", [-1], [-1], {"divide": "n = Div(x, r)"}),
        ("rms_norm", [-2], None, {}),
        ("rms_norm", [-1], None, {"square": "q = Mul(c, x)"}),
        ("rms_norm", [-1], None, {"divide": "i = Div(two, r) n = Mul(c, i)"}),
    ],
)
def test_norm_near_misses(name, axes, centre, change):
    assert name not in offered(norm((4, 4, 4), axes, centre, **change))


def gelu(shape, curve=ERF[0], product=PRODUCTS[0], **changed):
    text = f"{curve} g = Add(e, one) {product}"
    return build(signature(len(shape), x=shape), text, **NUMBERS | changed)


@given(shapes, st.sampled_from(ERF + TANH), st.sampled_from(PRODUCTS))
def test_gelu(shape, curve, product):
    assert operators(equivalent(gelu(shape, curve, product), "gelu")) == ["Gelu"]


@given(shapes, st.sampled_from(ERF), st.sampled_from(PRODUCTS), st.booleans())
def test_tanh_gelu(shape, curve, product, is_fused):
    fused = build(signature(len(shape), x=shape), "y = Gelu(x)", opset=20)
    model = fused if is_fused else gelu(shape, curve, product)
    (node,) = equivalent(model, "tanh_gelu", tolerance=1e-3).graph.node
    assert node.attribute[0].s == b"tanh"


@pytest.mark.parametrize(
    "change",
    [
        {"half": 0.6},
        {"one": 1.1},
        {"root2": 1.42},
        {"half": [[[0.5]]]},
        {"curve": TANH[0], "cubic": 0.05},
        {"curve": "n = Neg(x) s = Div(n, root2) e = Erf(s)"},
    ],
)
def test_gelu_near_misses(change):
    assert not {"gelu", "tanh_gelu"} & offered(gelu((3, 4), **change))


def test_the_approximate_rewrites_say_so():
    approximate = {name for name, traits in passes.rewrites().items() if not traits.exact}
    assert approximate == {"tanh_gelu", "lean_gelu", "skip_padding", "packed_tokens"}
