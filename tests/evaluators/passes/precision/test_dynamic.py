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


def engine_of(model, folder, precision="int8-dynamic", **options):
    made = workload(path := save(model, folder / "m.onnx"), **options)
    quantized = ir.to_proto(transform(path, Recipe(precision=precision, cpu=True), made))
    onnx.checker.check_model(quantized, full_check=True)
    OnnxRuntime("cpu").build(save(quantized, folder / "q.onnx"), {}, (), folder / "e.onnx")
    return onnx.load(folder / "e.onnx")


@pytest.mark.parametrize(
    ("shape", "text", "products"),
    [
        ((2, 3, 8), "m = MatMul(x, w) y = Add(b, m)", 1),
        ((1, 1, 8), "m = MatMul(x, w) y = Add(b, m)", 1),
        ((8, 8), "m = MatMul(x, w) y = Add(b, m)", 1),
        ((2, 8), "r = Relu(x) y = MatMul(r, w)", 1),
        ((8,), "y = MatMul(x, w)", 1),
        ((2, 8), "y = Gemm<transB=1>(x, w, b)", 1),
        ((2, 8), "m = MatMul(x, w) n = Gemm<transB=1>(x, w) y = Mul(m, n)", 2),
    ],
)
def test_products_run_in_integer_kernels(tmp_path, shape, text, products):
    model = build(signature(len(shape), x=shape), text, w=normal(8, 8), b=normal(8))
    left = operators(engine := engine_of(model, tmp_path))
    assert (left.count("QuantizeLinear"), left.count("MatMulIntegerToFloat")) == (1, products)
    for scale in (1, 1000):  # No range was fixed beforehand.
        inputs = {"x": scale * normal(*shape, seed=3)}
        assert 1e-4 < rel(run(engine, inputs)["y"], run(model, inputs)["y"]) < 0.04


def two_layers():
    text = "m = MatMul(x, u) a = Add(m, b) r = Relu(a) y = MatMul(r, v)"
    weights = {"u": normal(64, 64) / 8, "v": normal(64, 32, seed=1), "b": normal(64)}
    return build(signature(2, x=("N", 64)), text, **weights)


@pytest.mark.parametrize("precision", ["int8-dynamic", "int8", "int8-weights", "int4-weights"])
def test_a_row_s_answer_does_not_depend_on_its_neighbours(tmp_path, precision):
    engine = engine_of(two_layers(), tmp_path, precision, dim="N=1,8,8")
    batch = np.tanh(normal(8, 64, seed=2))
    usual = run(engine, {"x": batch})["y"][:7]
    alone = np.concatenate([run(engine, {"x": row[None]})["y"] for row in batch[:7]])
    np.testing.assert_allclose(alone, usual, atol=1e-4)
    for extreme in (100, np.inf, -np.inf, np.nan):
        batch[7, 3] = extreme
        np.testing.assert_array_equal(run(engine, {"x": batch})["y"][:7], usual)


def test_rows_of_any_size_keep_their_digits_and_so_do_none(tmp_path):
    model = build(signature(2, x=("N", 64)), "y = MatMul(x, w)", w=normal(64, 32))
    engine = engine_of(model, tmp_path, dim="N=4")
    inputs = {"x": normal(4, 64) * np.float32([[0], [1e-20], [1], [1e20]])}
    found, expected = (run(each, inputs)["y"].astype(float) for each in (engine, model))
    assert (np.abs(found - expected).max(1) <= 0.03 * np.abs(expected).max(1)).all()
    assert run(engine, {"x": inputs["x"][:0]})["y"].shape == (0, 32)


def test_a_repair_leaves_out_the_product_whose_input_has_an_outlier(tmp_path):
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
