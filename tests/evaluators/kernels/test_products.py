import numpy as np
import onnx
import pytest

from routetune.evaluators.backends.steps.device import Gpu
from routetune.evaluators.kernels.products import tiles
from support.models import build, normal, rel, run, signature
from support.rewriting import offered
from support.steps import MODEL, inputs_for, kinds

pytestmark = pytest.mark.slow

WEIGHTS = {"w": normal(48, 80) / 7, "v": normal(80, 48) / 9, "bias": normal(80)}

LARGE = {"u": normal(48, 776) / 7, "c": normal(776)}


def network(body, shape=(3, 7, 48), **more):
    return build(signature(len(shape), x=shape), body, opset=20, **WEIGHTS, **more)


def mlp(activation):
    return network(
        f"""n = LayerNormalization(x, gain) a = MatMul(n, w) b = Add(a, bias) c = {activation}(b)
        d = MatMul(c, v) y = Add(x, d)""",
        gain=np.ones(48),
    )


@pytest.mark.parametrize(
    ("activation", "fused", "expected"),
    [
        ("Relu", "relu", "Plan Product Product Pointwise"),
        ('Gelu<approximate="tanh">', "tanh_gelu", "Plan Product Product Pointwise"),
        ("Gelu", "none", "Plan Product Pointwise Product Pointwise"),
    ],
)
def test_a_product_takes_its_bias_its_activation_and_its_residual(
    bench, activation, fused, expected
):
    steps = bench.agrees(mlp(activation), "cublas_products")
    assert kinds(steps) == expected
    assert steps.steps[1].bias and steps.steps[1].activation == fused
    assert steps.steps[-2].residual


@pytest.mark.parametrize(
    "body",
    [
        "a = MatMul(x, w) b = Relu(a) y = Mul(a, b)",
        "a = MatMul(x, w) b = MatMul(x, u) y = Add(a, b)",
        "a = MatMul(x, w) y = Add(a, a)",
        "y = Gemm<transB=1>(x, v, bias)",
        "a = Gemm(x, w, bias) y = Add(a, bias)",
    ],
    ids=["read before its activation", "two summed", "doubled", "transposed", "two biases"],
)
def test_only_what_is_a_product_s_alone_is_fused(bench, body):
    steps = bench.agrees(network(body, (5, 48), u=normal(48, 80, seed=1)), "cublas_products")
    assert kinds(steps).count("Product") == body.count("MatMul") + body.count("Gemm")


def test_a_tile_is_chosen_to_fill_whole_waves():
    assert tiles.filling(768, 4096, 132)[0] == (128, 192)  # 6 × 22 of them.
    assert tiles.filling(768, 1576, 132)[0] == (128, 72)
    assert tiles.filling(768, 64, 132) == []


def test_a_large_product_is_right_in_a_form_that_the_heuristic_does_not_offer(bench, monkeypatch):
    counts = []
    monkeypatch.setattr(Gpu, "fastest", lambda _, each, at: counts.append(len(each)) or [*each][-1])
    model = network("a = MatMul(x, u) b = Add(a, c) y = Relu(b)", (1577, 48), **LARGE)
    bench.agrees(model, "cublas_products")
    assert counts[0] > 16


@pytest.mark.parametrize(("precision", "product"), [("fp8", "Product"), ("int8", "IntegerProduct")])
@pytest.mark.parametrize("with_norms", [True, False])
def test_8_bits_are_written_by_the_kernel_before(bench, precision, product, with_norms):
    model, kernels = mlp("Relu"), ["cublas_products", *["cuda_norms"] * with_norms]
    steps = bench.build(model, *kernels, precision=precision)
    before = "Pointwise Norm" if with_norms else "Plan Quantize"
    assert kinds(steps) == f"{before} {product} {product} Pointwise"
    inputs = inputs_for(model)
    with bench.open() as runner:
        output = runner.infer_as_timed(inputs)["y"]
    exact, as_written = (run(each, inputs)["y"] for each in (model, onnx.load(MODEL)))
    assert 0.5 < rel(output, exact) / rel(as_written, exact) < 1.25


def test_a_width_that_is_no_whole_word_is_left_to_the_back_end():
    model = build(signature(2, x=(4, 48)), "y = MatMul(x, w)", w=normal(48, 10))
    assert "cublas_products" not in offered(model)
