import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from support.models import build, normal, operators, signature
from support.rewriting import equivalent, offered

batches = st.sampled_from([1, 3, "N"])


def weight_shapes(model):
    shapes = {each.name: tuple(each.dims) for each in model.graph.initializer}
    layers = (node for node in model.graph.node if node.op_type in ("Conv", "Gemm", "MatMul"))
    return [shapes[node.input[1]] for node in layers]


def conv(shape, weight, attributes="group=1", bias=True):
    body = f"y = Conv<{attributes}>(x, w{', b' if bias else ''})"
    return build(signature(len(shape), x=shape), body, w=normal(*weight), b=normal(weight[0]))


@given(batches, st.sampled_from([33, 40, 64, 300]), st.integers(1, 3), st.booleans(), st.data())
def test_long_kernel(batch, kernel, groups, bias, data):
    pads = [data.draw(st.integers(0, kernel)) for _ in range(2)]
    shape = (batch, 2 * groups, kernel + data.draw(st.integers(0, 17)))
    model = conv(shape, (3 * groups, 2, kernel), f"group={groups}, pads={pads}", bias)
    assert weight_shapes(equivalent(model, "long_kernel"))[0][2] <= 32


@pytest.mark.parametrize(("kernel", "strides"), [((35, 3), [1, 2]), ((3, 35), [2, 1])])
def test_long_kernel_along_one_axis_of_an_image(kernel, strides):
    model = conv((2, 2, 41, 39), (3, 2, *kernel), f"strides={strides}, pads=[1,2,3,0]")
    assert max(weight_shapes(equivalent(model, "long_kernel"))[0][2:]) == 6


@pytest.mark.parametrize(
    ("shape", "weight", "attributes"),
    [
        ((2, 1, 53), (4, 1, 10), "strides=[5]"),
        ((2, 3, 4, 9, 10), (4, 3, 3, 7, 7), "strides=[1,2,2], pads=[1,3,3,1,3,3]"),
    ],
)
def test_space_to_depth_of_sound_and_video(shape, weight, attributes):
    rewritten = equivalent(conv(shape, weight, attributes), "space_to_depth")
    assert weight_shapes(rewritten)[0][1] % 8 == 0


@given(batches, st.lists(st.integers(1, 3), min_size=1, max_size=3), st.booleans())
def test_pointwise_matmul(batch, extent, bias):
    model = conv((batch, 3, *extent), (5, 3, *[1] * len(extent)), bias=bias)
    assert "Conv" not in operators(equivalent(model, "pointwise_matmul"))


@pytest.mark.parametrize(
    ("name", "weight", "attributes"),
    [
        ("long_kernel", (4, 4, 32), "group=1"),
        ("long_kernel", (4, 4, 40), "strides=[2]"),
        ("long_kernel", (4, 4, 40), "dilations=[2]"),
        ("long_kernel", (4, 1, 40), "group=4"),
        ("pointwise_matmul", (4, 4, 1), "strides=[2]"),
        ("pointwise_matmul", (4, 4, 1), "pads=[1,0]"),
        ("pointwise_matmul", (4, 2, 1), "group=2"),
    ],
)
def test_near_misses(name, weight, attributes):
    assert name not in offered(conv((1, 4, 90), weight, attributes))


def two_convolutions(middle, last="y = Conv(c, v)"):
    weights = {"w": normal(5, 3, 1), "b": normal(5), "v": normal(4, 5, 1), "half": 0.5}
    weights |= {"each": normal(5, 1), "d": normal(5, 1, 1)}
    return build(signature(3, x=(2, 3, 5)), f"a = Conv(x, w, b) {middle} {last}", **weights)


@pytest.mark.parametrize(
    "middle", ["c = Relu(a)", "s = Sigmoid(a) c = Mul(a, s)", "s = Add(a, half) c = Div(s, half)"]
)
def test_pad_hidden_between_convolutions(middle):
    rewritten = equivalent(two_convolutions(middle), "pad_hidden")
    assert weight_shapes(rewritten) == [(8, 3, 1), (4, 8, 1)]
    assert not {"Pad", "Slice"} & set(operators(rewritten))


def test_pad_hidden_along_a_chain_of_products():
    weights = {"u": normal(3, 9), "b": normal(9), "v": normal(5, 9), "w": normal(5, 2)}
    body = "p = MatMul(x, u) a = Add(b, p) c = Tanh(a) d = Gemm<transB=1>(c, v) y = MatMul(d, w)"
    rewritten = equivalent(build(signature(2, x=("N", 3)), body, **weights), "pad_hidden")
    assert weight_shapes(rewritten) == [(3, 16), (8, 16), (8, 2)]


@pytest.mark.parametrize(
    "layers",
    [
        ("c = Softmax<axis=1>(a)",),
        ("c = Div(half, a)",),
        ("c = Mul(a, each)",),
        ("c = Relu(a)", "y = Conv<group=5>(c, d)"),
        ("c = Relu(a)", "y = MatMul(c, each)"),
        ("y = Relu(a)", ""),
    ],
)
def test_hidden_channels_that_anything_else_reads_are_not_padded(layers):
    assert "pad_hidden" not in offered(two_convolutions(*layers))


@given(batches, st.sampled_from(["GlobalAveragePool", "ReduceMean<axes=[2,3]>"]))
def test_pooled_mean(batch, mean):
    model = build(signature(4, x=(batch, 3, 4, 5)), f"y = {mean}(x)")
    assert operators(equivalent(model, "pooled_mean")) == ["AveragePool"]


@pytest.mark.parametrize("mean", ["axes=[1,2]", "axes=[3]", "axes=[2,3], keepdims=0"])
def test_other_means_are_not_pooled(mean):
    model = build(signature(4, x=(2, 3, 4, 5)), f"y = ReduceMean<{mean}>(x)")
    assert "pooled_mean" not in offered(model)


TO_TOKENS = "f = Reshape(x, flat) y = Transpose<perm=[0,2,1]>(f)"


@given(batches)
def test_token_layout_both_ways(batch):
    model = build(signature(3, x=(batch, 3, 4, 5)), TO_TOKENS, flat=[0, 3, 20])
    assert operators(equivalent(model, "token_layout")) == ["Transpose", "Reshape"]
    body = "t = Transpose<perm=[0,2,1]>(x) y = Reshape(t, image)"
    model = build(signature(4, x=(batch, 20, 3)), body, image=[0, 3, 4, 5])
    assert operators(equivalent(model, "token_layout")) == ["Reshape", "Transpose"]


@pytest.mark.parametrize("flat", [[2, 12, 5], [1, 6, 20], [1, 3, 40]])
def test_a_reshape_that_merges_more_than_pixels_is_not_tokens(flat):
    assert "token_layout" not in offered(build(signature(3, x=(2, 3, 4, 5)), TO_TOKENS, flat=flat))


def resized(attributes, target="scales", pads=1, scale=2.0):
    geometry = ",, sizes" if target == "sizes" else ", scales"
    body = f"r = Resize<{attributes}>(x, {geometry}) y = Conv<pads={[pads] * 4}>(r, w, b)"
    weights = {"scales": [1.0, 1.0, scale, scale], "sizes": [2, 3, 6, 8], "b": normal(4)}
    return build(signature(4, x=(2, 3, 3, 4)), body, w=normal(4, 3, 3, 3), **weights)


@pytest.mark.parametrize("target", ["scales", "sizes"])
@pytest.mark.parametrize("rounding", ["floor", "ceil", "round_prefer_floor", "round_prefer_ceil"])
@pytest.mark.parametrize("coordinates", ["asymmetric", "half_pixel", "pytorch_half_pixel"])
def test_subpixel_conv_takes_just_the_roundings_that_repeat_pixels(coordinates, rounding, target):
    attributes = f'coordinate_transformation_mode="{coordinates}", nearest_mode="{rounding}"'
    model = resized(attributes, target)
    places = np.arange(6) / 2 - (0 if coordinates == "asymmetric" else 0.25)
    rounded = {
        "floor": np.floor(places),
        "ceil": np.ceil(places),
        "round_prefer_floor": np.ceil(places - 0.5),
        "round_prefer_ceil": np.floor(places + 0.5),
    }[rounding]
    if rounded.clip(0, 2).tolist() == [0, 0, 1, 1, 2, 2]:
        assert "Resize" not in operators(equivalent(model, "subpixel_conv"))
    else:
        assert "subpixel_conv" not in offered(model)


@pytest.mark.parametrize(
    ("mode", "change"),
    [
        ("linear", {}),
        ("nearest", {"scale": 3.0}),
        ("nearest", {"scale": 2.2}),
        ("nearest", {"pads": 0}),
    ],
)
def test_subpixel_conv_near_misses(mode, change):
    assert "subpixel_conv" not in offered(resized(f'mode="{mode}"', **change))


@pytest.mark.parametrize("attributes", ["group=1", 'auto_pad="SAME_UPPER"'])
@pytest.mark.parametrize("extent", [(5,), (3, 4), (2, 1, 3)])
def test_pointwise_conv(extent, attributes):
    model = conv((2, 3, *extent), (8, 3, *[1] * len(extent)), attributes)
    (node,) = equivalent(model, "pointwise_conv").graph.node
    assert [list(a.ints) for a in node.attribute if a.name == "dilations"] == [[2] * len(extent)]


@given(batches, st.lists(st.integers(2, 9), min_size=1, max_size=2), st.booleans(), st.data())
def test_tap_products(batch, extent, bias, data):
    dilation, axes = data.draw(st.sampled_from([1, 2, 8])), len(extent)
    before = [data.draw(st.sampled_from([0, dilation, 2 * dilation])) for _ in extent]
    pads = before + [2 * dilation - pad for pad in before]
    attributes = f"dilations={[dilation] * axes}, pads={pads}"
    model = conv((batch, 16, *extent), (3, 16, *[3] * axes), attributes, bias)
    assert "Conv" not in operators(equivalent(model, "tap_products"))


@pytest.mark.parametrize(
    ("weight", "attributes"),
    [
        ((16, 80, 3), "pads=[1,1]"),
        ((3, 80, 3), "pads=[1,1], strides=[2]"),
        ((3, 80, 3), "pads=[0,0]"),
        ((64, 80, 3), "pads=[8,8], dilations=[8]"),
    ],
)
def test_tap_products_leaves_what_has_a_fast_kernel_or_would_write_much(weight, attributes):
    assert "tap_products" not in offered(conv((1, 80, 20), weight, attributes))


@pytest.mark.parametrize(("extent", "poolings"), [((48, 45), 2), ((47, 49), 1), ((8, 8), 1)])
def test_a_large_image_is_pooled_in_blocks_first(extent, poolings):
    model = build(signature(4, x=(2, 3, *extent)), "y = GlobalAveragePool(x)")
    assert operators(equivalent(model, "pooled_mean")) == ["AveragePool"] * poolings


@given(batches, st.booleans())
def test_token_conv(batch, bias):
    body = f"""
        product = MatMul(x, w)
        {"wide = Add(product, b)" if bias else ""}
        rows = Transpose<perm=[0,2,1]>({"wide" if bias else "product"})
        image = Reshape(rows, as_image)
        mixed = Conv<group=6, pads=[1,1,1,1]>(image, depthwise)
        flat = Reshape(mixed, as_rows)
        tokens = Transpose<perm=[0,2,1]>(flat)
        y = Gelu(tokens)
    """
    shapes = {"as_image": [-1, 6, 3, 4], "as_rows": [-1, 6, 12]}
    weights = {"w": normal(5, 6), "b": normal(6), "depthwise": normal(6, 1, 3, 3)}
    model = build(signature(3, x=(batch, 12, 5)), body, opset=20, **shapes, **weights)
    assert operators(equivalent(model, "token_conv"))[2:5] == ["Conv", "Conv", "Gelu"]


@given(batches, st.sampled_from([7, 9]), st.sampled_from([1, 2]), st.booleans())
def test_split_depthwise(batch, side, stride, bias):
    attributes = f"group=3, strides=[{stride},{stride}], pads=[1,{side // 2},2,{side // 2}]"
    model = conv((batch, 3, 11, 10), (3, 1, side, side), attributes, bias)
    widths = [shape[3] for shape in weight_shapes(equivalent(model, "split_depthwise"))]
    assert widths == [3] + [2] * (side // 2 - 1)


@pytest.mark.parametrize(
    ("side", "weight", "attributes"),
    [
        (12, (2, 1, 5, 5), "group=2, pads=[2,2,2,2]"),
        (12, (2, 1, 7, 7), "group=2"),
        (12, (2, 2, 7, 7), "pads=[3,3,3,3]"),
        (20, (2, 1, 7, 7), "group=2, pads=[3,3,3,3], dilations=[2,2]"),
        (7, (2, 1, 7, 7), "group=2, pads=[3,3,3,3]"),
    ],
)
def test_convolutions_that_are_not_split_into_columns(side, weight, attributes):
    assert "split_depthwise" not in offered(conv((1, 2, side, side), weight, attributes))


def joined(batch, resize, images="big, x", kernel=1, bias=True):
    body = f"big = {resize} all = Concat<axis=1>({images}) y = Conv(all, w{', b' * bias})"
    if "other" in images:
        body = f'other = Resize(s, "", scales) {body}'
    channels = sum({"big": 2, "other": 2, "x": 3}[name] for name in images.split(", "))
    return build(
        signature(4, x=(batch, 3, 6, 8), s=(batch, 2, 3, 4)),
        body,
        w=normal(5, channels, kernel, kernel),
        b=normal(5),
        scales=[1.0, 1.0, 2.0, 2.0],
        sizes=[batch if batch != "N" else 2, 2, 6, 8],
        region=[0.0, 0.0, 0.0, 0.0, 1.0, 1.0, 2.0, 2.0],
    )


@given(
    batches,
    st.sampled_from(["nearest", "linear", "cubic"]),
    st.sampled_from(["big, x", "x, big, x", "big, other"]),
    st.booleans(),
    st.booleans(),
)
def test_late_resize(batch, mode, images, by_size, bias):
    target = '"", sizes' if by_size and batch != "N" else "scales"
    model = joined(batch, f'Resize<mode="{mode}">(s, "", {target})', images, bias=bias)
    left = operators(equivalent(model, "late_resize"))
    assert left.index("Conv") < left.index("Resize")


def test_a_resize_stays_before_a_wider_kernel_and_where_it_fills_in():
    assert "late_resize" not in offered(joined(1, 'Resize(s, "", scales)', kernel=3))
    cropping = 'Resize<coordinate_transformation_mode="tf_crop_and_resize">(s, region, "", sizes)'
    assert "late_resize" not in offered(joined(1, cropping))


@given(st.booleans(), st.booleans())
def test_a_product_before_a_1x1_convolution_joins_it(first_bias, second_bias):
    body = f"""p = MatMul(x, w) {"q = Add(p, b)" if first_bias else "q = Identity(p)"}
        t = Transpose<perm=[0,2,1]>(q) i = Reshape(t, image) y = Conv(i, k{", c" * second_bias})"""
    weights = {"w": normal(3, 4), "b": normal(4), "k": normal(5, 4, 1, 1), "c": normal(5)}
    model = build(signature(4, x=(2, 6, 3)), body, image=[-1, 4, 2, 3], **weights)
    assert weight_shapes(equivalent(model, "token_conv")) == [(5, 3, 1, 1)]


def test_tap_products_of_a_small_image_with_many_channels():
    def deep(batch):
        return conv((batch, 256, 4, 4), (64, 256, 3, 3), "pads=[1,1,1,1]")

    assert "Conv" not in operators(equivalent(deep(2), "tap_products"))
    assert "tap_products" not in offered(deep(512))
