import numpy as np
import onnx
import onnx_ir as ir
import pytest

import routetune
from routetune.api.dry_run import dry_run
from routetune.configs.settings import make_settings
from routetune.evaluators.backends.ort.backend import OnnxRuntime
from routetune.evaluators.passes.recipe import Recipe
from routetune.evaluators.passes.transform import transform
from support.models import build, normal, operators, rel, run, save, signature, workload

ON_CPU = {"backend": "onnxruntime", "device": "cpu"}


@pytest.mark.parametrize(
    ("shape", "text", "fused"),
    [
        ((2, 3, 8), "m = MatMul(x, w) y = Add(b, m)", ["DynamicQuantizeMatMul"]),
        ((2, 8), "y = Gemm<transB=1>(x, w, b)", ["DynamicQuantizeMatMul"]),
        (
            (2, 8),
            "m = MatMul(x, w) n = Gemm<transB=1>(x, w) y = Mul(m, n)",
            ["DynamicQuantizeLinear", "MatMulIntegerToFloat", "MatMulIntegerToFloat", "Mul"],
        ),
    ],
)
def test_products_run_in_fused_integer_kernels(tmp_path, shape, text, fused):
    model = build(signature(len(shape), x=shape), text, w=normal(8, 8), b=normal(8))
    made = workload(path := save(model, tmp_path / "m.onnx"))
    quantized = ir.to_proto(transform(path, Recipe(precision="int8-dynamic", cpu=True), made))
    onnx.checker.check_model(quantized, full_check=True)
    OnnxRuntime("cpu").build(save(quantized, tmp_path / "q.onnx"), {}, (), tmp_path / "e.onnx")
    engine = onnx.load(tmp_path / "e.onnx")
    assert sorted(operators(engine)) == fused
    for scale in (1, 1000):  # No range was fixed beforehand.
        inputs = {"x": scale * made.inputs(0)["x"]}
        assert 1e-4 < rel(run(engine, inputs)["y"], run(model, inputs)["y"]) < 0.04


def test_a_repair_leaves_out_the_product_whose_input_has_an_outlier(tmp_path, short_finals):
    outlier, second = np.zeros(32, np.float32), normal(32, 32, seed=1)
    outlier[0], second[0] = 1e4, 0
    text = "a = MatMul(x, u) r = Tanh(a) b = Add(r, outlier) y = MatMul(b, v)"
    model = build(signature(2, x=(16, 32)), text, u=normal(32, 32) / 9, v=second, outlier=outlier)
    routes = "precision=[int8-dynamic|mixed-int8-dynamic]"
    path = save(model, tmp_path / "m.onnx")
    _, plain, repaired = routetune.sweep(path, routes, threshold=0.1, **ON_CPU).to_json()["trials"]
    assert (plain["status"], repaired["status"]) == ("inaccurate", "eligible")
    assert len(repaired["repair"]["nodes"]) == 1


@pytest.mark.parametrize(("width", "is_tried"), [(64, False), (1024, True)])
def test_it_is_tried_unasked_where_products_have_large_weights(tmp_path, width, is_tried):
    model = build(signature(2, x=(2, width)), "y = MatMul(x, w)", w=normal(width, width))
    options = {"model": save(model, tmp_path / "m.onnx"), "routes": "precision", **ON_CPU}
    routes = dry_run(make_settings(None, options))["routes"]
    assert ({"precision": "int8-dynamic"} in routes) == is_tried
