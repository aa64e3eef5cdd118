import random

import numpy as np
import onnx_ir as ir
import pytest

from routetune.evaluators.kernels.moves.region import move_to
from support.models import build, normal, signature
from support.steps import kinds

pytestmark = pytest.mark.slow

CONSTANTS = {"w": normal(48, 48) / 7, "one": [1], "zero": [0], "last": [-1], "end": [45]}
CONSTANTS |= {"patches": [3, 7, 2, 4, 6], "flat": [21, 48], "wide": [2, 3, 7, 48]}


def after_a_product(bench, body, rank):
    used = {name: value for name, value in CONSTANTS.items() if f" {name}" in body or name == "w"}
    model = build(signature(rank, x=(3, 7, 48)), f"a = MatMul(x, w) {body}", **used)
    return kinds(bench.agrees(model, "cublas_products"))


@pytest.mark.parametrize(
    ("body", "rank"),
    [
        ("y = Slice(a, one, end, last)", 3),
        ("y = Transpose<perm=[1,0,2]>(a)", 3),
        ("b = Reshape(a, patches) c = Transpose<perm=[0,3,1,2,4]>(b) y = Reshape(c, flat)", 2),
        ("y = Expand(a, wide)", 4),
        ("b, y = Split<axis=2>(a)", 3),
    ],
    ids=["odd slice", "rows swapped", "patches", "repeated", "second half"],
)
def test_a_piece_that_only_moves_values_takes_no_plan(bench, body, rank):
    assert after_a_product(bench, body, rank) == "Move Product Move"


@pytest.mark.parametrize(
    "body",
    [
        "y = Transpose<perm=[0,2,1]>(a)",
        "b = Transpose<perm=[1,0,2]>(a) y = Neg(b)",
        "b = Equal(a, a) y = Cast<to=1>(b)",
        "y = Slice(a, last, zero, one, last)",
    ],
    ids=["columns swapped", "arithmetic", "another type", "reversed"],
)
def test_any_other_piece_is_left_to_the_back_end(bench, body):
    assert after_a_product(bench, body, 3) == "Move Product Plan"


def moved_at_random(draw, value, array):
    """One more node, and what NumPy makes of it."""

    def numbers(*each):
        return ir.val("numbers", const_value=ir.tensor(each, ir.DataType.INT64))

    axis, axes = draw.randrange(array.ndim), draw.sample(range(array.ndim), array.ndim)
    start, rows = draw.randrange(array.shape[axis]), draw.choice([1, 2, array.shape[0]])
    op_type, others, settings, result = draw.choice(
        [
            ("Transpose", [], {"perm": axes}, array.transpose(axes)),
            ("Reshape", [], {}, array.reshape(np.gcd(rows, array.size), -1)),
            ("Expand", [], {}, np.stack([array] * 2)),
            ("Cast", [], {}, array.astype(draw.choice([np.float16, np.float32]))),
            ("Slice", map(numbers, (start, 999, axis)), {}, np.split(array, [start], axis)[1]),
        ]
    )
    made = ir.val(f"{value.name}'", ir.tensor(result).dtype, result.shape)
    ir.node(op_type, [value, *others], settings, outputs=[made])
    return made, result


def test_any_chain_that_becomes_a_move_reads_the_right_values():
    x, found = normal(2, 3, 4, 8), 0
    for seed in range(300):
        draw, value, expected = random.Random(seed), ir.val("x", ir.DataType.FLOAT, x.shape), x
        for _ in range(draw.randint(1, 4)):
            value, expected = moved_at_random(draw, value, expected)
        if move := move_to(value, ["x"]):
            places = np.tensordot(move.x.strides, np.indices(move.x.shape), 1) + move.x.offset
            read = x.ravel()[places].astype(move.out.dtype).reshape(move.out.shape)
            np.testing.assert_array_equal(read, expected, strict=True)
            found += 1
    assert found > 100


def test_a_move_of_many_blocks_ends_within_one(bench):
    model = build(signature(2, x=(131, 48)), "y = MatMul(x, w)", w=CONSTANTS["w"])
    assert kinds(bench.agrees(model, "cublas_products")) == "Move Product Move"
