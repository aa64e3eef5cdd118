"""Layer norms that change places with the moves after them."""

import onnx_ir as ir
import pytest
from hypothesis import given
from hypothesis import strategies as st

from routetune.evaluators.passes.precision import floats
from support.models import build, normal, operators, rel, run, run_truly, signature
from support.rewriting import applied, equivalent, offered

batches = st.sampled_from([1, 3, "N"])


def normed(shape, rank, moves, shift=True, axis=-1, **constants):
    """`moves` make `y` of the norm's result, `n`."""
    spanned = shape[axis:]
    body = f"n = LayerNormalization<axis={axis}, epsilon=0.01>(x, g{', b' * shift}) {moves}"
    parameters = {"g": normal(*spanned), "b": normal(*spanned, seed=1)}
    return build(signature(rank, x=shape), body, **parameters, **constants)


TO_IMAGE = "r = Reshape(n, pixels) y = Transpose<perm=[0,3,1,2]>(r)"


@given(batches, st.booleans(), st.sampled_from([-1, 2]))
def test_image_norm_of_tokens(batch, shift, axis):
    model = normed((batch, 6, 5), 4, TO_IMAGE, shift, axis, pixels=[-1, 2, 3, 5])
    assert "LayerNormalization" not in operators(equivalent(model, "image_norm"))


def test_image_norm_between_two_transposes_needs_neither():
    body = """t = Transpose<perm=[0,2,3,1]>(x) n = LayerNormalization(t, g)
        y = Transpose<perm=[0,3,1,2]>(n)"""
    model = build(signature(4, x=(2, 5, 3, 4)), body, g=normal(5))
    assert "Transpose" not in operators(equivalent(model, "image_norm"))


def test_image_norm_takes_values_whose_squares_overflow_fp16():
    model = normed((1, 6, 5), 4, TO_IMAGE, pixels=[-1, 2, 3, 5])
    narrowed = ir.from_proto(applied(model, "image_norm"))
    floats.narrow(narrowed, "fp16")
    inputs = {"x": 3000 * normal(1, 6, 5)}
    assert rel(run_truly(ir.to_proto(narrowed), inputs)["y"], run(model, inputs)["y"]) < 0.005


@pytest.mark.parametrize(("axis", "pixels"), [(1, [-1, 2, 3, 5]), (-1, [-1, 5, 1, 6])])
def test_a_norm_that_is_not_over_the_image_s_channels_is_left(axis, pixels):
    assert "image_norm" not in offered(normed((2, 6, 5), 4, TO_IMAGE, axis=axis, pixels=pixels))


WINDOWS = """
    end = Slice(n, one, many, one) start = Slice(n, zero, one, one)
    rolled = Concat<axis=1>(end, start) grid = Reshape(rolled, cut)
    dealt = Transpose<perm=[0,1,3,2,4,5]>(grid) windows = Reshape(dealt, rows)
    y = MatMul(windows, w)"""


@given(batches, st.booleans(), st.sampled_from([-1, 3]))
def test_late_norm(batch, shift, axis):
    bounds = {"zero": [0], "one": [1], "many": [99]}
    shapes = {"cut": [-1, 2, 2, 3, 2, 5], "rows": [-1, 4, 5]}
    model = normed((batch, 4, 6, 5), 3, WINDOWS, shift, axis, w=normal(5, 2), **bounds, **shapes)
    rewritten = equivalent(model, "late_norm")
    assert operators(rewritten)[-2:] == ["LayerNormalization", "MatMul"]
    assert "late_norm" not in offered(rewritten)


@pytest.mark.parametrize(
    "moves",
    [
        "y = Transpose<perm=[0,2,1]>(n)",
        "t = Transpose<perm=[1,0,2]>(n) y = Add(t, n)",
        "y = Concat<axis=1>(n, x)",
        "y = Concat<axis=2>(n, n)",
        "s = Slice(n, backwards, before, last, backwards) y = Transpose<perm=[1,0,2]>(s)",
        "r = Reshape(n, regrouped) y = Transpose<perm=[1,0,2]>(r)",
    ],
)
def test_moves_that_do_more_than_rearrange_whole_tokens_are_left(moves):
    constants = {"backwards": [-1], "before": [-99], "last": [2], "regrouped": [1, 5, 25]}
    assert "late_norm" not in offered(normed((5, 5, 5), 3, moves, **constants))
