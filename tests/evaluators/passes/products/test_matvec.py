import numpy as np
import onnx
import onnx_ir as ir
import pytest
from hypothesis import given
from hypothesis import strategies as st

from routetune.evaluators import passes
from routetune.evaluators.model import normalize
from routetune.evaluators.passes.precision import weight_only
from support.models import build, normal, operators, rel, run, signature
from support.rewriting import applied, equivalent, offered

sizes = st.integers(1, 6)
LAYERS = {
    "a = MatMul(x, w)": 1,
    "m = MatMul(x, w) a = Add(b, m)": 1,
    "a = Gemm(x, w, b)": 0,
    "a = Gemm<transB=1>(x, wt)": 0,
}


def siblings(leading, depth, width, layer="a = MatMul(x, w)"):
    """Two layers read x."""
    return build(
        signature(len(leading) + 1, x=(*leading, depth)),
        f"{layer} c = MatMul(x, v) y = Concat<axis=-1>(c, a)",
        w=normal(depth, width),
        wt=normal(width, depth, seed=1),
        b=normal(width),
        v=normal(depth, width + 1),
    )


@pytest.mark.parametrize("leading", [(1, 2), ("N", 1)])
def test_rows_that_are_not_one_at_a_time_stay(leading):
    assert "matvec" not in offered(siblings(leading, 3, 4), ranged=True)


@given(st.integers(0, 3), sizes, sizes, st.sampled_from(list(LAYERS)))
def test_one_row(rank, depth, width, layer):
    model = siblings((1,) * (rank if LAYERS[layer] else 1), depth, width, layer)
    left = operators(equivalent(model, "matvec", 1e-4))
    assert left.count("ReduceSum") == 1
    assert not {"MatMul", "Gemm"} & set(left)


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
def test_weight_only_types_reach_it(bits, most, cpu):
    original = siblings((1,), 128, 24)
    model = normalize.upgrade_opset(
        ir.from_proto(applied(original, "matvec", ranged=True)), passes.named("int8-weights").opset
    )
    weight_only.quantize(model, bits, cpu=cpu)
    onnx.checker.check_model(quantized := ir.to_proto(model), full_check=True)
    large = [each for each in quantized.graph.initializer if np.prod(each.dims) >= 128 * 24]
    assert [each.data_type for each in large] == [getattr(onnx.TensorProto, f"INT{bits}")]
    inputs = {"x": normal(1, 128)}
    assert 0 < rel(run(quantized, inputs)["y"], run(original, inputs)["y"]) < most
