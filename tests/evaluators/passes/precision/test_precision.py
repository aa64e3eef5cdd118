import math

import numpy as np
import onnx
import onnx_ir as ir
import pytest
from hypothesis import given
from hypothesis import strategies as st

from routetune.evaluators.backends.ort.backend import OnnxRuntime
from routetune.evaluators.passes.precision.floats import clamp
from routetune.evaluators.passes.precision.repair import Suspect, repair
from routetune.evaluators.passes.recipe import Recipe
from routetune.evaluators.passes.transform import find_suspects, transform
from support import models
from support.models import build, normal, operators, rel, run, run_truly, save, workload


def converted(path, recipe, made):
    model = ir.to_proto(transform(path, recipe, made))
    onnx.checker.check_model(model, full_check=True)
    return model


def repaired(path, recipe, made, runner, threshold=0.01):
    def passes(keep):
        model = converted(path, recipe.keeping(keep), made)
        return models.gated(lambda x: runner(model, x), made, threshold=threshold)[0]

    return repair(find_suspects(path, recipe, made), lambda sets: list(map(passes, sets)))


@pytest.mark.parametrize(("precision", "low", "high"), [("fp16", 1e-5, 2e-3), ("bf16", 1e-3, 3e-2)])
@pytest.mark.parametrize("make", [models.mlp, models.convnet])
def test_floats_narrow_inside_and_not_at_the_edges(tmp_path, make, precision, low, high):
    made = workload(path := save(make(), tmp_path / "m.onnx"))
    model = converted(path, Recipe(precision=precision), made)
    edges = [*model.graph.input, *model.graph.output]
    assert [(v.name, v.type.tensor_type.elem_type) for v in edges] == [("x", 1), ("y", 1)]
    assert operators(model).count("Cast") == 2
    assert all(weight.data_type != 1 for weight in model.graph.initializer)
    if make is models.mlp:
        assert low < rel(run_truly(model, made.inputs(0))["y"], made.reference(0)["y"]) < high


def test_a_refused_operator_stays_in_fp32(tmp_path):
    made = workload(path := save(models.convnet(), tmp_path / "m.onnx"))
    model = transform(path, Recipe(precision="bf16", refused=("HardSwish",)), made)
    types = {node.op_type: node.outputs[0].dtype.name for node in model.graph}
    assert (types["HardSwish"], types["Conv"]) == ("FLOAT", "BFLOAT16")


def test_huge_constants_stay_finite_and_an_epsilon_above_zero():
    half = ir.DataType.FLOAT16
    assert clamp(np.float32([-1e12, 1, -np.inf]), half).tolist() == [-65504, 1, -np.inf]
    assert clamp(np.asarray(1e-12, np.float32), half) > 0


@pytest.mark.parametrize("make", [models.mlp, models.convnet])
@pytest.mark.parametrize(("precision", "cpu"), [("int8", True), ("int8", False), ("fp8", False)])
def test_eight_bits_round_every_layer_and_stay_close(tmp_path, make, precision, cpu):
    made = workload(path := save(make(), tmp_path / "m.onnx"))
    model = converted(path, Recipe(precision=precision, cpu=cpu), made)
    assert operators(model).count("DequantizeLinear") >= 4
    assert 1e-4 < rel(run(model, made.inputs(0))["y"], made.reference(0)["y"]) < 0.12


@pytest.mark.parametrize(
    ("shape", "text", "left"),
    [
        ((2, 3, 8), "m = MatMul(x, w) y = Add(b, m)", {"QGemm": 1}),
        ((2, 8), "y = Gemm<transB=1>(x, w, b)", {"QGemm": 1}),
        (
            (1, 8, 4, 4),
            "c = Conv(x, k) d = Conv(c, k) e = Add(c, d) f = Relu(e) "
            "g = Conv(f, k) h = Add(f, g) y = Conv(h, k)",
            {"QLinearConv": 3, "QLinearAdd": 2},
        ),
    ],
)
def test_a_cpu_runs_int8_in_integer_kernels(tmp_path, shape, text, left):
    weights = {"w": normal(8, 8), "b": normal(8), "k": normal(8, 8, 1, 1) / 3}
    model = build(models.signature(len(shape), x=shape), text, **weights)
    made = workload(path := save(model, tmp_path / "m.onnx"))
    quantized = converted(path, Recipe(precision="int8", cpu=True), made)
    OnnxRuntime("cpu").build(save(quantized, tmp_path / "q.onnx"), {}, (), tmp_path / "e.onnx")
    engine = onnx.load(tmp_path / "e.onnx")
    assert {kind: operators(engine).count(kind) for kind in left} == left
    assert rel(run(engine, made.inputs(0))["y"], made.reference(0)["y"]) < 0.12


def test_a_bias_too_large_for_int32_stays_as_it_is(tmp_path):
    weights = {"w": normal(8, 8) * 1e-9, "b": normal(8) * 100}
    model = build(models.signature(2, x=(2, 8)), "y = Gemm(x, w, b)", **weights)
    made = workload(path := save(model, tmp_path / "m.onnx"))
    quantized = converted(path, Recipe(precision="int8", cpu=True), made)
    assert rel(run(quantized, made.inputs(0))["y"], made.reference(0)["y"]) < 1e-5


def test_overflow_is_mended_in_the_norm_and_the_product_stays_fp16(tmp_path):
    model, sample = models.layernorm_overflow()
    np.savez("in.npz", **sample)
    made = workload(path := save(model, tmp_path / "m.onnx"), inputs="in.npz")
    assert not run_truly(converted(path, Recipe(precision="fp16"), made), sample)["y"].any()
    found = repaired(path, Recipe(precision="fp16"), made, run_truly)
    assert {"square", "variance"} <= set(found.keep) <= {"square", "variance", "safe", "root"}
    assert found.work_share == 0


def test_rounding_error_is_mended_where_nothing_overflows(tmp_path):
    model = build(
        "(float[4,32] x) => (float[4,32] y)",
        "a = MatMul(x, w) up = Add(a, offset) down = Sub(up, offset) y = MatMul(down, w)",
        w=normal(32, 32) / 6,
        offset=3000.0,
    )
    made = workload(path := save(model, tmp_path / "m.onnx"))
    assert set(repaired(path, Recipe(precision="fp16"), made, run_truly).keep) == {"up", "down"}


def test_a_sensitive_layer_is_left_unquantized(tmp_path):
    outlier = np.ones(32)
    outlier[0] = 1000
    model = build(
        "(float[16,32] x) => (float[16,32] y)",
        "a = MatMul(x, w) b = Mul(a, outlier) touchy = MatMul(b, v) y = MatMul(touchy, w)",
        w=normal(32, 32) / 6,
        outlier=outlier,
        v=normal(32, 32, seed=1) / 6 / outlier[:, None],
    )
    made = workload(path := save(model, tmp_path / "m.onnx"))
    found = repaired(path, Recipe(precision="int8", cpu=True), made, run, threshold=0.15)
    assert found.keep == ("touchy",)


def search(count, is_enough, width=1):
    suspects = [Suspect(str(index), 1, False) for index in range(count)]
    return repair(suspects, lambda sets: list(map(is_enough, sets)), width=width)


@given(st.integers(1, 5000), st.lists(st.integers(0), max_size=3), st.sampled_from([1, 3]))
def test_culprits_are_found_exactly_in_logarithmic_builds(count, numbers, width):
    culprits = {str(number % count) for number in numbers}
    found = search(count, culprits.issubset, width)
    assert set(found.keep) == culprits
    assert found.builds <= width * (7 + 3 * math.ceil(math.log2(count)))


def test_error_that_many_nodes_gather_takes_as_few_builds():
    found = search(4096, lambda keep: len(keep) >= 300)
    assert len(found.keep) == 300
    assert found.builds <= 40


def test_no_repair_where_fp32_fails_too():
    assert search(10, lambda keep: False) is None
