import numpy as np
import onnx
import pytest
from hypothesis import given
from hypothesis import strategies as st

from routetune.evaluators.model.specs import Profile
from routetune.evaluators.passes.base import Context
from support.models import build, normal, operators, run, signature
from support.rewriting import applied, equivalent, offered

sizes = st.integers(2, 6)
# Each layer from 4 channels to 6: its text, input, weight, and a shape for each output channel.
LAYERS = [
    ("a = Conv(x, w, b)", (4, 5, 5), (6, 4, 3, 3), (6, 1, 1)),
    ("a = Conv<group=2, strides=[2]>(x, w)", (4, 7), (6, 2, 3), (1, 6, 1)),
    ("a = Gemm<transB=1, alpha=0.5>(x, w, b)", (4,), (6, 4), (6,)),
    ("a = Gemm(x, w)", (4,), (4, 6), (1, 6)),
]
MATMULS = [
    ("p = MatMul(x, w) a = Add(b, p)", (3, 4), (4, 6), (6,)),
    ("p = MatMul(x, w) a = Transpose<perm=[0,2,1]>(p)", (3, 4), (4, 6), (6, 1)),
]


def layered(layer, batch, rest, **weights):
    text, shape, weight, _ = layer
    form = signature(len(shape) + 1, x=(batch, *shape))
    return build(form, f"{text} {rest}", w=normal(*weight), b=normal(6), **weights)


def norm_weights(seed=0):
    return {name: normal(6, seed=seed + i) ** 2 + 0.1 for i, name in enumerate("gsmv")}


@given(st.sampled_from(LAYERS), sizes, st.sampled_from([1e-5, 0.3]), st.integers(0, 99))
def test_fold_batchnorm(layer, batch, epsilon, seed):
    rest = f"y = BatchNormalization<epsilon={epsilon:f}>(a, g, s, m, v)"
    model = layered(layer, batch, rest, **norm_weights(seed))
    assert len(operators(equivalent(model, "fold_batchnorm"))) == 1


@pytest.mark.parametrize(
    "rest",
    [
        "n = BatchNormalization(a, g, s, m, v) y = Add(n, a)",
        "r = Relu(a) y = BatchNormalization(r, g, s, m, v)",
        "y, p, q = BatchNormalization<training_mode=1>(a, g, s, m, v)",
        "k = ReduceMean<axes=[0,2,3], keepdims=0>(x) h = Concat<axis=0>(k, k) "
        "z = Slice(h, zero, six) y = BatchNormalization(a, g, s, z, v)",
    ],
)
def test_batchnorm_near_misses(rest):
    model = layered(LAYERS[0], 2, rest, zero=[0], six=[6], **norm_weights())
    assert "fold_batchnorm" not in offered(model)


@given(st.sampled_from(LAYERS + MATMULS), sizes, st.booleans(), st.sampled_from(["a, k", "k, a"]))
def test_fold_scale(layer, batch, is_scalar, operands):
    model = layered(layer, batch, f"y = Mul({operands})", k=0.3 if is_scalar else normal(*layer[3]))
    assert "Mul" not in operators(equivalent(model, "fold_scale"))


@pytest.mark.parametrize(
    ("rest", "factor"),
    [
        ("y = Mul(a, k)", (3, 1)),
        ("y = Mul(a, k)", (3,)),
        ("m = Mul(a, k) y = Add(m, a)", (6, 1, 1)),
    ],
)
def test_scale_near_misses(rest, factor):
    assert "fold_scale" not in offered(layered(LAYERS[0], 2, rest, k=normal(*factor)))


@given(st.sampled_from([9, 15, 17]), st.integers(1, 20), sizes, st.booleans(), st.booleans())
def test_pad_channels_of_a_product(odd, other, rows, odd_first, gemm):
    depth, width = (odd, other) if odd_first else (other, odd)
    text = "y = Gemm<transB=1>(x, w, b)" if gemm else "p = MatMul(x, w) y = Add(p, b)"
    weight = normal(width, depth) if gemm else normal(depth, width)
    model = build(signature(2, x=(rows, depth)), text, w=weight, b=normal(width))
    assert {"Pad", "Slice"} & set(operators(equivalent(model, "pad_channels")))


@given(sizes, sizes, st.permutations([0, 1, 2]), st.permutations([0, 1, 2]))
def test_fold_constants(rows, columns, first, second):
    model = build(
        signature(3, x=(rows, columns, 2)),
        f"""k = Exp(w) a = Mul(x, k) s = Shape(a) b = Reshape(a, s) c = Mul(b, one)
        d = Transpose<perm={first}>(c) y = Transpose<perm={second}>(d)""",
        w=normal(2),
        one=1.0,
    )
    left = operators(equivalent(model, "fold_constants"))
    assert left in (["Mul"], ["Mul", "Identity"], ["Mul", "Transpose"])


@pytest.mark.parametrize(
    ("text", "weights"),
    [
        ("y = Add(x, k)", {"k": 1e-12}),
        ("y = Slice(x, a, b, c, a)", {"a": [-1], "b": [-9], "c": [0]}),
        ("k = DequantizeLinear(q, s) y = Add(x, k)", {"q": np.int8([1, 2, 3]), "s": 0.5}),
    ],
)
def test_steps_that_only_seem_idle_stay(text, weights):
    model = build(signature(2, x=(3, 3)), text, **weights)
    assert "fold_constants" not in offered(model)
    assert operators(applied(model, "fold_constants")) == operators(model)


@given(sizes)
def test_static_shapes(columns):
    model = build(signature(2, x=("N", columns)), "y = Neg(x)")
    dims = equivalent(model, "static_shapes").graph.input[0].type.tensor_type.shape.dim
    assert [dim.dim_value for dim in dims] == [2, columns]
    ranged = Profile({"x": (1, columns)}, {"x": (2, columns)}, {"x": (4, columns)})
    assert not offered(model, context=Context(ranged))


def test_a_stale_declared_shape_is_not_folded_in():
    text = "a = Relu(x) s = Shape(a) f = Cast<to=1>(s) n = ReduceMin(f) y = Mul(a, n)"
    model = onnx.shape_inference.infer_shapes(build(signature(2, x=(1, 8)), text))
    model.graph.input[0].type.tensor_type.shape.dim[0].dim_param = "N"
    x = normal(3, 8)
    assert np.array_equal(run(applied(model, "fold_constants"), {"x": x})["y"], 3 * x.clip(0))
