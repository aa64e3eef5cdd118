"""Two branches, each with half of the batch, compute what one did."""

from itertools import pairwise

import pytest

from support.models import build, normal, operators, signature
from support.rewriting import applied, equivalent, offered

# Each takes an image `i` of [batch, 4, 2, 2], and gives one `o` of the same shape.
APART = [
    "a = Sigmoid(i) o = Mul(a, i)",
    "o = Add(i, each)",
    "a = GlobalAveragePool(i) o = Mul(i, a)",
    "a = ReduceMean<keepdims=0>(i, two) b = Unsqueeze(a, two) o = Sub(i, b)",
    "a, b = Split<axis=1, num_outputs=2>(i) o = Concat<axis=1>(b, a)",
    "a = Pad(i, pads) o = Slice(a, one, three, two)",
    'a = Resize(i, "", scales) o = MaxPool<kernel_shape=[2,2], strides=[2,2]>(a)',
    'a = Resize<mode="linear">(i, "", "", sizes) o = AveragePool<kernel_shape=[3,3]>(a)',
    "a = Reshape(i, rows) b = Gemm(a, square, gain) o = Reshape(b, whole)",
    "a = Transpose<perm=[0,1,3,2]>(i) b = MatMul(i, a) o = Softmax(b)",
    "a = Transpose<perm=[1,0,2,3]>(i) b = Gather(a, order) o = Transpose<perm=[1,0,2,3]>(b)",
    "o = LayerNormalization(i, pair)",
    "a = ReduceMax(i, one) o = Expand(a, whole)",
]
TOGETHER = [
    "o = Softmax<axis=0>(i)",
    "a = ReduceMean(i, zero) o = Sub(i, a)",
    "o = Slice(i, backwards, before, zero, backwards)",
    "o = CumSum(i, first)",
    "o = LayerNormalization<axis=0>(i, each)",
    "a = Transpose<perm=[1,0,2,3]>(i) o = Reshape(a, whole)",
    "a = Pad(i, shifts) o = Identity(a)",
    "a = Reshape(i, rows) t = Transpose(a) g = MatMul(a, t) b = MatMul(g, a) o = Reshape(b, whole)",
]


def around(middle, batch):
    layers = f"c = Conv(x, w) i = Conv(c, w) {middle} d = Conv(o, w) y = Conv(d, w)"
    return build(
        signature(4, x=(batch, 4, 2, 2)),
        layers,
        18,
        w=normal(4, 4, 1, 1) / 2,
        each=normal(batch, 4, 2, 2),
        square=normal(4, 4),
        gain=normal(4),
        pair=normal(2),
        scales=[1.0, 1.0, 2.0, 2.0],
        sizes=[batch, 4, 4, 4],
        whole=[batch, 4, 2, 2],
        rows=[-1, 4],
        order=[3, 1, 0, 2],
        pads=[0, 0, 1, 0, 0, 0, 0, 0],
        shifts=[1, 0, 0, 0, -1, 0, 0, 0],
        first=0,
        backwards=[-1],
        before=[-99],
        **{name: [n] for n, name in enumerate(("zero", "one", "two", "three"))},
    )


def joins(model):
    return sum("/joined/" in node.name for node in model.graph.node)


@pytest.mark.parametrize("batch", [2, 5])
@pytest.mark.parametrize("middle", APART)
def test_the_halves_meet_only_at_the_end(middle, batch):
    rewritten = equivalent(around(middle, batch), "split_batch")
    assert (operators(rewritten).count("Conv"), joins(rewritten)) == (8, 1)


@pytest.mark.parametrize("batch", [2, 5])
@pytest.mark.parametrize("middle", TOGETHER)
def test_a_step_that_mixes_samples_gets_them_all(middle, batch):
    assert joins(equivalent(around(middle, batch), "split_batch")) > 1


def test_the_halves_share_their_weights():
    rewritten = applied(around(APART[0], 4), "split_batch")
    assert len({node.input[1] for node in rewritten.graph.node if node.op_type == "Conv"}) == 1


def chain(batch, layers):
    names = ["x", *(f"v{n}" for n in range(layers - 1)), "y"]
    body = " ".join(f"{b} = MatMul({a}, w)" for a, b in pairwise(names))
    return build(signature(2, x=(batch, 3)), body, w=normal(3, 3) / 2)


def test_an_open_batch_is_split_only_if_it_has_one_size():
    assert operators(equivalent(chain("N", 4), "split_batch")).count("MatMul") == 8
    assert "split_batch" not in offered(chain("N", 4), ranged=True)


@pytest.mark.parametrize(("batch", "layers"), [(1, 4), (2, 3), (2, 45)])
def test_it_is_not_offered_where_it_cannot_gain(batch, layers):
    assert "split_batch" not in offered(chain(batch, layers))
