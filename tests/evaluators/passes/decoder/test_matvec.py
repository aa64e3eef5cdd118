from types import SimpleNamespace

import numpy as np
import onnx
import onnx_ir as ir
import pytest
from hypothesis import given
from hypothesis import strategies as st

from routetune.evaluators import passes
from routetune.evaluators.model import normalize
from routetune.evaluators.model.specs import Decoder, Profile
from routetune.evaluators.passes.base import Context
from routetune.evaluators.passes.precision import weight_only
from support.models import build, normal, operators, rel, run, signature, tensor
from support.rewriting import applied, equivalent, offered

sizes = st.integers(1, 6)
LAYERS = {
    "a = MatMul(x, w)": 1,
    "m = MatMul(x, w) a = Add(b, m)": 1,
    "a = Gemm(x, w, b)": 0,
    "a = Gemm<transB=1>(x, wt)": 0,
}


def siblings(leading, depth, width, layer="a = MatMul(x, w)", growth=None):
    """Two layers read x. `growth` joins the input `past` to the output `now`."""
    inputs, outputs = [tensor("x", (*leading, depth))], [tensor("y", "?" * (len(leading) + 1))]
    if growth:
        inputs, outputs = [*inputs, tensor("past", (2, "P"))], [*outputs, tensor("now", "??")]
    return build(
        f"({', '.join(inputs)}) => ({', '.join(outputs)})",
        f"{layer} c = MatMul(x, v) y = Concat<axis=-1>(c, a) {growth or ''}",
        w=normal(depth, width),
        wt=normal(width, depth, seed=1),
        b=normal(width),
        v=normal(depth, width + 1),
        new=normal(2, 1),
    )


CACHE = "now = Concat<axis=-1>(past, new)"


def decoding(sequences=1):
    low, high = {"input_ids": (1, 1)}, {"input_ids": (sequences, 3)}
    info = SimpleNamespace(decoder=Decoder("y", {}, 1, 64), is_one_call=False)
    return Context(Profile(low, low, high), info)


@given(st.integers(0, 3), sizes, sizes, st.sampled_from(list(LAYERS)))
def test_one_row(rank, depth, width, layer):
    model = siblings((1,) * (rank if LAYERS[layer] else 1), depth, width, layer)
    left = operators(equivalent(model, "matvec", 1e-4))
    assert left.count("ReduceSum") == 1
    assert not {"MatMul", "Gemm"} & set(left)


@given(*[st.integers(1, 3)] * 2, st.integers(0, 2), sizes, sizes, st.sampled_from(list(LAYERS)))
def test_a_decoder_with_any_number_of_rows(batch, tokens, past, depth, width, layer):
    leading = {"N": batch, "T": tokens} if LAYERS[layer] else {"T": tokens}
    model = siblings(leading, depth, width, layer, CACHE)
    values = {"x": normal(*leading.values(), depth), "past": normal(2, past)}
    left = operators(equivalent(model, "matvec", 1e-4, True, decoding(), **values))
    assert (left.count("ReduceSum"), left.count("Gemm"), left.count("MatMul")) == (1, 1, 0)


@pytest.mark.parametrize(
    ("leading", "growth"),
    [
        ((1, 2), None),
        (("N", 1), None),
        (("N", 2), CACHE),
        (("N", "T"), "now = Neg(past)"),
        (("N", "T"), "longer = Concat<axis=1>(past, new) now = Neg(longer)"),
        (("N", "T"), "now = Concat<axis=0>(past, past)"),
    ],
)
def test_rows_that_are_not_one_at_a_time_stay(leading, growth):
    assert "matvec" not in offered(siblings(leading, 3, 4, growth=growth), context=decoding())


def test_rows_are_dealt_only_in_a_decoder_of_one_sequence():
    model = siblings(("N", "T"), 3, 4, growth=CACHE)
    assert "matvec" not in offered(model, context=decoding(sequences=2))
    assert "matvec" not in offered(model, ranged=True)


@pytest.mark.parametrize(
    ("text", "shape"),
    [
        ("y = Gemm<alpha=2.0>(x, w)", (4, 3)),
        ("y = Gemm<transA=1>(x, w)", (1, 3)),
        ("y = MatMul(w, x)", (3, 1)),
    ],
)
def test_other_products_stay(text, shape):
    assert "matvec" not in offered(build(signature(2, x=(1, 4)), text, w=normal(*shape)))


@pytest.mark.parametrize(("bits", "most"), [(8, 0.01), (4, 0.15)])
@pytest.mark.parametrize("cpu", [True, False])
@pytest.mark.parametrize(("rows", "growth"), [(1, None), ("T", CACHE)])
def test_weight_only_types_reach_both_forms(bits, most, cpu, rows, growth):
    original = siblings((rows,), 128, 24, growth=growth)
    model = normalize.upgrade_opset(
        ir.from_proto(applied(original, "matvec", ranged=True)), passes.named("int8-weights").opset
    )
    weight_only.quantize(model, bits, cpu=cpu)
    onnx.checker.check_model(quantized := ir.to_proto(model), full_check=True)
    large = [each for each in quantized.graph.initializer if np.prod(each.dims) >= 128 * 24]
    assert [each.data_type for each in large] == [getattr(onnx.TensorProto, f"INT{bits}")]
    for count in (1, 3) if growth else (1,):
        inputs = {"x": normal(count, 128)} | ({"past": normal(2, 2)} if growth else {})
        assert 0 < rel(run(quantized, inputs)["y"], run(original, inputs)["y"]) < most
