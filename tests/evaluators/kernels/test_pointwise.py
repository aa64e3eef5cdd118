import random
import re

import numpy as np
import pytest

from support.models import build, normal, signature
from support.steps import kinds

pytestmark = pytest.mark.slow

CONSTANTS = {"w": normal(48, 48) / 7, "one": [1], "zero": [0], "last": [-1], "end": [45]}
CONSTANTS |= {"patches": [3, 7, 2, 4, 6], "flat": [21, 48], "wide": [2, 3, 7, 48], "two": [2]}
CONSTANTS |= {"rim": [0, 1, 3, 0, 2, 0], "inward": [0, 0, 0, 0, -1, 0], "half": 0.5}
CONSTANTS |= {"rows": normal(7, 1) ** 2 + 1, "columns": normal(48)}


def after_a_product(bench, body, rank):
    used = {name: value for name, value in CONSTANTS.items() if f" {name}" in body or name == "w"}
    model = build(signature(rank, x=(3, 7, 48)), f"a = MatMul(x, w) {body}", **used)
    return kinds(bench.agrees(model, "cublas_products"))


POINTWISE = {
    "odd slice": ("y = Slice(a, one, end, last)", 3),
    "every other": ("y = Slice(a, one, end, last, two)", 3),
    "rows swapped": ("y = Transpose<perm=[1,0,2]>(a)", 3),
    "columns swapped": ("y = Transpose<perm=[0,2,1]>(a)", 3),
    "patches": (
        "b = Reshape(a, patches) c = Transpose<perm=[0,3,1,2,4]>(b) y = Reshape(c, flat)",
        2,
    ),
    "repeated": ("y = Expand(a, wide)", 4),
    "halves turned": ("b, c = Split<axis=2>(a) d = Neg(c) y = Concat<axis=-1>(d, b)", 3),
    "padded": ("y = Pad(a, rim, half)", 3),
    "broadcast": ("b = Div(a, rows) c = Sub(b, columns) y = Mul(c, half)", 3),
    "activations": ("b = Sub(a, half) c = Sigmoid(b) d = Mul(b, c) y = Relu(d)", 3),
}


@pytest.mark.parametrize(("body", "rank"), POINTWISE.values(), ids=POINTWISE)
def test_a_pointwise_piece_takes_no_plan(bench, body, rank):
    assert after_a_product(bench, body, rank) == "Pointwise Product Pointwise"


@pytest.mark.parametrize(
    "body",
    [
        "y = Softmax(a)",
        "b = Equal(a, a) y = Cast<to=1>(b)",
        "y = Slice(a, last, zero, one, last)",
        'y = Pad<mode="reflect">(a, rim)',
        "y = Pad(a, inward)",
    ],
    ids=["a reduction", "another type", "reversed", "reflected", "cropped"],
)
def test_any_other_piece_is_left_to_the_back_end(bench, body):
    assert after_a_product(bench, body, 3) == "Pointwise Product Plan"


@pytest.mark.parametrize(("rows", "last"), [(131, "Pointwise"), (6000, "Plan")])
def test_only_a_small_transpose_is_ours(bench, rows, last):
    body = "a = MatMul(x, w) y = Transpose(a)"
    model = build(signature(2, x=(rows, 48)), body, w=CONSTANTS["w"])
    assert kinds(bench.agrees(model, "cublas_products")) == f"Pointwise Product {last}"


def test_a_formula_that_doubles_at_each_node_is_left_to_the_back_end(on_host):
    doubled = " ".join(f"h{n + 1} = Sub(h{n}, h{n})" for n in range(40))
    body = f"h0 = Neg(a) {doubled} y = Sub(a, h40)"
    assert after_a_product(on_host, body, 3) == "Pointwise Product Plan"


def test_images_stay_with_their_channels_last_between_convolutions(bench):
    body = """a = Conv(x, w) n = BatchNormalization(a, gain, shift, mean, variance) r = Relu(n)
    left, right = Split<axis=1>(r) s = Sub(left, right) j = Concat<axis=1>(s, left)
    y = Conv(j, w)"""
    weights = {name: normal(48, seed=ord(name[0])) for name in ("gain", "shift", "mean")}
    weights |= {"variance": normal(48) ** 2 + 0.5, "w": CONSTANTS["w"][..., None, None]}
    model = build(signature(4, x=(2, 48, 5, 7)), body, **weights)
    steps = bench.agrees(model, "cudnn_other_convolutions")
    assert kinds(steps) == "Pointwise Product Pointwise Product Pointwise"
    assert set(
        re.findall(r"(?:Half>|float>|>>), \d+, Run<\d+, (\d+)>", steps.steps[2].formula)
    ) == {"1"}


def test_a_second_result_of_a_piece_reads_the_first(bench):
    body = (
        "a = MatMul(x, w) b = Neg(a) c = MatMul(b, w) d = Mul(b, b) e = MatMul(d, w) y = Sub(c, e)"
    )
    steps = bench.agrees(build(signature(2, x=(5, 48)), body, w=CONSTANTS["w"]), "cublas_products")
    first, second = steps.steps[2:4]
    assert second.reads == first.writes


def one_more_node(draw, x, array, constants):
    """Its text without the result's name, and an array of that result's shape."""

    def given(value):
        constants[name := f"given{len(constants)}"] = value
        return name

    axis, axes = draw.randrange(array.ndim), draw.sample(range(array.ndim), array.ndim)
    start, step = draw.randrange(array.shape[axis]), draw.choice([1, 1, 2])
    rows = int(np.gcd(draw.choice([1, 2, 8, array.shape[0]]), array.size))
    pads = np.array([[draw.choice([0, 0, 1, 4]) for _ in range(2)] for _ in array.shape])
    other = normal(*(draw.choice([1, size]) for size in array.shape))
    kept = np.take(array, range(start, array.shape[axis], step), axis)
    op_type, others, result = draw.choice(
        [
            (f"Transpose<perm={axes}>", [], array.transpose(axes)),
            ("Reshape", [[rows, -1]], array.reshape(rows, -1)),
            ("Expand", [[2, *array.shape]], np.stack([array] * 2)),
            ("Slice", [[start], [9999], [axis], [step]], kept),
            ("Pad", [pads.T.ravel().tolist(), 0.5], np.pad(array, pads)),
            (f"Concat<axis={axis}>", [normal(*kept.shape)], np.concatenate([array, kept], axis)),
            (draw.choice(["Add", "Sub", "Mul"]), [other], array),
        ]
    )
    return f"{op_type}({', '.join([x, *map(given, others)])})", result


@pytest.mark.parametrize("seed", range(12))
def test_any_chain_of_such_nodes_gives_the_right_values(bench, seed):
    draw, constants = random.Random(seed), {"w": CONSTANTS["w"]}
    body, array = "a = MatMul(x, w) h0 = Neg(a)", np.empty((2, 4, 48))
    for number in range(5):
        text, array = one_more_node(draw, f"h{number}", array, constants)
        body += f" h{number + 1} = {text}"
    model = build(signature(array.ndim, x=(2, 4, 48)), f"{body} y = Neg(h5)", **constants)
    assert kinds(bench.agrees(model, "cublas_products")) == "Pointwise Product Pointwise"
