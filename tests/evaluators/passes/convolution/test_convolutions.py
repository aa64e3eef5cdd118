import pytest
from hypothesis import given
from hypothesis import strategies as st

from support.models import build, normal, operators, signature
from support.rewriting import equivalent, offered

batches = st.sampled_from([1, 3, "N"])


def pairs(low, high, count=2):
    return st.lists(st.integers(low, high), min_size=count, max_size=count)


def conv(shape, weight, bias=True, before="a = Identity(x)", **attributes):
    listed = ", ".join(f"{key}={value!r}".replace("'", '"') for key, value in attributes.items())
    return build(
        signature(len(shape), x=shape),
        f"{before} y = Conv<{listed}>(a, w{', b' if bias else ''})",
        w=normal(*weight),
        b=normal(weight[0]),
    )


@given(batches, st.integers(1, 7), pairs(2, 3), pairs(4, 7), pairs(7, 20), st.booleans(), st.data())
def test_space_to_depth(batch, channels, strides, kernel, extent, bias, data):
    modes = st.sampled_from([{"auto_pad": mode} for mode in ("SAME_UPPER", "SAME_LOWER", "VALID")])
    padding = data.draw(modes | pairs(0, 3, 4).map(lambda pads: {"pads": pads}))
    model = conv(
        (batch, channels, *extent), (5, channels, *kernel), bias, strides=strides, **padding
    )
    rewritten = equivalent(model, "space_to_depth")
    node = rewritten.graph.node[-1]
    weight = next(each for each in rewritten.graph.initializer if each.name == node.input[1])
    assert weight.dims[1] % 8 == 0
    assert "strides" not in [attribute.name for attribute in node.attribute]


@given(batches, st.integers(1, 5), st.lists(st.integers(2, 4), min_size=1, max_size=3), st.data())
def test_patch_matmul(batch, channels, kernel, data):
    extent, bias = data.draw(pairs(4, 11, len(kernel))), data.draw(st.booleans())
    shape, before = (batch, channels, *extent), "a = Identity(x)"
    if data.draw(st.booleans()):
        perm = [0, len(kernel) + 1, *range(1, len(kernel) + 1)]
        shape, before = (batch, *extent, channels), f"a = Transpose<perm={perm}>(x)"
    model = conv(shape, (6, channels, *kernel), bias, before, strides=kernel)
    assert "Conv" not in operators(equivalent(model, "patch_matmul"))


@given(batches, pairs(1, 20), st.sampled_from([9, 13, 21]), st.booleans())
def test_pad_channels_of_a_convolution(batch, channels, odd, bias):
    before, after = (odd, channels[1]) if channels[0] % 2 else (channels[0], odd)
    model = conv((batch, before, 5, 5), (after, before, 3, 3), bias, pads=[1] * 4)
    weight = next(
        w for w in equivalent(model, "pad_channels").graph.initializer if len(w.dims) == 4
    )
    assert all(size <= 8 or size % 8 == 0 for size in weight.dims[:2])


@given(
    batches,
    pairs(1, 6, 3),
    st.sampled_from(["GlobalAveragePool", "ReduceMean<axes=[2,3]>", "ReduceMean<axes=[-1,-2]>"]),
)
def test_channels_last_mean(batch, shape, mean):
    model = build(signature(4, x=(batch, *shape)), f"y = {mean}(x)")
    assert operators(equivalent(model, "channels_last_mean"))[:2] == ["Transpose", "ReduceMean"]


@pytest.mark.parametrize(
    ("name", "channels", "weight", "attributes"),
    [
        ("space_to_depth", 3, (4, 3, 3, 3), {"strides": [1, 1]}),
        ("space_to_depth", 16, (4, 16, 3, 3), {"strides": [2, 2]}),
        ("space_to_depth", 3, (4, 3, 3, 3), {"strides": [2, 2], "dilations": [2, 2]}),
        ("space_to_depth", 3, (3, 1, 3, 3), {"strides": [2, 2], "group": 3}),
        ("patch_matmul", 3, (4, 3, 4, 4), {"strides": [2, 2]}),
        ("patch_matmul", 3, (4, 3, 4, 4), {"strides": [4, 4], "pads": [1, 1, 1, 1]}),
        ("patch_matmul", 3, (4, 3, 2, 2), {"strides": [2, 2], "dilations": [2, 2]}),
        ("patch_matmul", 3, (4, 3, 5, 5), {"strides": [5, 5], "auto_pad": "SAME_UPPER"}),
        ("patch_matmul", 4, (4, 2, 2, 2), {"strides": [2, 2], "group": 2}),
        ("pad_channels", 18, (18, 9, 1, 1), {"group": 2}),
        ("pad_channels", 3, (16, 3, 1, 1), {"group": 1}),
    ],
)
def test_near_misses(name, channels, weight, attributes):
    assert name not in offered(conv((1, channels, 12, 12), weight, **attributes))


@pytest.mark.parametrize("mean", ["axes=[1,2]", "axes=[3]", "axes=[2,3], keepdims=0"])
def test_other_means_are_left_alone(mean):
    model = build(signature(4, x=(2, 3, 4, 5)), f"y = ReduceMean<{mean}>(x)")
    assert "channels_last_mean" not in offered(model)
