import math

import ml_dtypes
import numpy as np
import onnx_ir as ir
import pytest

from routetune.evaluators.kernels.few_rows.call import MOST_ROWS
from routetune.evaluators.kernels.few_rows.layers import Layer, Weight, lowered
from routetune.evaluators.passes.precision import weight_only
from support.device_memory import Buffers
from support.models import build, normal, rel, signature

pytestmark = pytest.mark.slow

ACTIVATIONS = {
    "none": lambda x: x,
    "relu": lambda x: np.maximum(x, 0),
    "silu": lambda x: x / (1 + np.exp(-x)),
    "gelu": lambda x: x / 2 * (1 + np.vectorize(math.erf)(x / 2**0.5)),
}


def weight_of(bits, outputs, depth):
    if bits == 16:
        return Weight(normal(outputs, depth) / depth**0.5)
    random, half = np.random.default_rng(0), 2 ** (bits - 1)
    matrix = random.integers(-half, half, (outputs, depth), np.int8)
    scales = random.uniform(1, 2, (outputs, depth // 32 if bits == 4 else 1)) / half / depth**0.5
    return Weight(matrix.astype(ml_dtypes.int4) if bits == 4 else matrix, scales)


def restored(weight):
    scales = 1 if weight.scales is None else weight.scales.repeat(weight.sharing, 1)
    return weight.matrix.astype(np.float64) * scales


def expected(layer, x, residual):
    x = x.astype(np.float16).astype(np.float64)
    if layer.gain is not None:
        x = x / np.sqrt((x**2).mean(1, keepdims=True) + layer.epsilon) * layer.gain
    sums = x @ restored(layer.weight).T + (0 if layer.bias is None else layer.bias)
    gates, values = np.split(sums, 2, 1) if layer.is_gated else (sums, 1)
    return ACTIVATIONS[layer.activation](gates) * values + (0 if residual is None else residual)


def computed(buffers, layer, x, residual=None, dtype="float16"):
    """The row after the result must stay as it is."""
    width = len(layer.weight.matrix) // (1 + layer.is_gated)
    out = buffers.constant(np.full((len(x) + 1, width), 7), dtype)
    residual = None if residual is None else buffers.constant(residual)
    call = lowered(layer, buffers, buffers.constant(x), out.narrowed(0, 0, len(x)), residual)
    call.prepare(buffers.device, buffers.place)(buffers.place)
    *rows, after = buffers.read(out)
    assert (after == 7).all()
    return np.array(rows)


@pytest.fixture
def buffers(memory):
    with Buffers(memory) as made:
        yield made


@pytest.mark.parametrize(
    ("bits", "depth", "form"),
    [
        (16, 1352, "norm bias silu gate"),
        (16, 8, "bias relu residual"),
        (16, 256, "norm bias fp32"),
        (8, 528, "bias residual"),
        (8, 48, "norm gelu"),
        (4, 96, "norm silu gate residual"),
        (4, 4192, "residual"),
    ],
)
def test_any_number_of_rows_gives_the_layer_s_result(buffers, bits, depth, form):
    parts, width = set(form.split()), 24
    outputs = width * (1 + ("gate" in parts))
    layer = Layer(
        weight_of(bits, outputs, depth),
        bias=normal(outputs, seed=1) if "bias" in parts else None,
        gain=normal(depth, seed=2) if "norm" in parts else None,
        epsilon=0.25,
        activation=next(iter(parts & ACTIVATIONS.keys()), "none"),
        is_gated="gate" in parts,
    )
    for rows in (3, 19, MOST_ROWS[bits] + 1):
        x = normal(rows, depth, seed=3) * np.linspace(0.5, 2, rows)[:, None]
        residual = normal(rows, width, seed=4) if "residual" in parts else None
        result = computed(buffers, layer, x, residual, "float32" if "fp32" in parts else "float16")
        assert rel(result, expected(layer, x, residual)) < 2e-3


@pytest.mark.gpu
@pytest.mark.parametrize("memory", ["gpu"], indirect=True)
@pytest.mark.parametrize(
    ("bits", "width", "is_gated"), [(16, 2056, False), (16, 16392, False), (4, 2056, True)]
)
def test_wide_layers_have_tilings_of_their_own(buffers, bits, width, is_gated):
    weight = weight_of(bits, width * (1 + is_gated), 1056)
    layer = Layer(weight, normal(len(weight.matrix)), normal(1056), 1e-5, "silu", is_gated)
    x = normal(27, 1056)
    together = computed(buffers, layer, x)
    assert rel(together, expected(layer, x, None)) < 2e-3
    np.testing.assert_array_equal(computed(buffers, layer, x[20:21]), together[20:21])


def test_a_row_s_result_is_the_same_beside_any_others(buffers):
    layer = Layer(weight_of(16, 48, 1352), None, normal(1352), 1e-5, "silu", is_gated=True)
    x = normal(13, 1352)
    alone = computed(buffers, layer, x[11:12])
    x[:11] = np.nan
    np.testing.assert_array_equal(computed(buffers, layer, x)[11:12], alone)


def test_a_huge_activation_under_a_large_gain_does_not_overflow(buffers):
    layer = Layer(weight_of(16, 24, 256), np.zeros(24), np.full(256, 30.0), 1e-5)
    x = normal(2, 256)
    x[0, 5] = 60000
    assert rel(computed(buffers, layer, x, dtype="float32"), expected(layer, x, None)) < 2e-3


@pytest.mark.parametrize(("bits", "error"), [(8, 0.01), (4, 0.15)])
def test_the_weights_of_a_weight_only_graph_are_read(bits, error):
    matrix = normal(128, 24)
    model = build(signature(2, x=(1, 128)), "y = MatMul(x, w)", opset=21, w=matrix)
    weight_only.quantize(model := ir.from_proto(model), bits, cpu=False)
    (product,) = (node for node in model.graph if node.op_type == "MatMul")
    weight = Weight.of(product.inputs[1])
    assert weight.bits == bits and weight.has_whole_words
    assert rel(restored(Weight.joined([weight, weight]))[24:], matrix.T) < error
