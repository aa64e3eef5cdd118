import numpy as np
import onnx_ir as ir
import pytest

from routetune.evaluators.analysis import work
from routetune.evaluators.analysis.roofline import Copy, Peaks, Work
from routetune.evaluators.backends.results import Layer
from routetune.evaluators.model import normalize
from routetune.evaluators.passes.precision import floats, quantize
from routetune.evaluators.passes.recipe import Recipe
from support import models
from support.models import normal


def work_of(model, inputs, *layers):
    model = model if isinstance(model, ir.Model) else ir.from_proto(model)
    timed = [Layer(str(n), 1.0 + n, tuple(nodes.split())) for n, nodes in enumerate(layers)]
    return work.of_layers(model, timed, inputs, ())


@pytest.mark.parametrize(
    ("body", "x", "w", "multiplications"),
    [
        ("Conv<group=2, strides=[2,2]>(x, w)", (1, 4, 9, 9), (6, 2, 3, 3), 6 * 4 * 4 * 2 * 9),
        ("ConvTranspose<strides=[2,2]>(x, w)", (1, 4, 5, 5), (4, 3, 2, 2), 4 * 25 * 3 * 4),
        ("MatMul(x, w)", (2, 3, 5), (5, 7), 2 * 3 * 5 * 7),
        ("Gemm<transA=1>(x, w)", (5, 3), (5, 7), 3 * 5 * 7),
        ('Einsum<equation="...ik,kj->...ij">(x, w)', (2, 3, 5), (5, 7), 2 * 3 * 5 * 7),
        ("Attention(x, w, w)", (1, 2, 6, 8), (1, 2, 10, 8), 2 * (2 * 6 * 10 * 8)),
        ("RNN<hidden_size=4>(x, w, w)", (9, 2, 4), (1, 4, 4), 9 * 2 * (16 + 16)),
    ],
)
def test_each_kind_of_product_is_counted(body, x, w, multiplications):
    model = models.build(models.signature(1, x=x), f"y = {body}", opset=23, w=normal(*w))
    (found,), _ = work_of(model, {"x": normal(*x)}, "y")
    assert found.operations == {"fp32": 2 * multiplications}


def test_a_fused_layer_moves_only_what_crosses_its_edge():
    inputs = {"x": normal(4, 32)}
    (fused, unknown), unclaimed = work_of(models.mlp("batch"), inputs, "a b c", "reformat")
    assert fused == Work({"fp32": 2 * 4 * 32 * 64}, 4 * (4 * 32 + 32 * 64 + 64 + 4 * 64))
    assert unknown is None and unclaimed == pytest.approx(8 / (32 + 8))


def test_a_node_that_is_spread_over_layers_is_counted_once():
    (fast, slow), _ = work_of(models.mlp(), {"x": normal(4, 32)}, "a", "a b")
    assert not fast.operations and slow.operations


def test_lookups_read_only_their_rows_at_shapes_that_only_a_run_can_tell():
    model = models.build(
        "(float[6] x) => (float[?] y)",
        "ids = NonZero(x) rows = Gather(table, ids) y = Reshape(rows, flat)",
        table=normal(1000, 8),
        flat=[-1],
    )
    (rows, view), _ = work_of(model, {"x": np.float32([0, 1, 1, 0, 1, 0])}, "rows", "y")
    assert (rows.moved_bytes, view.moved_bytes) == (3 * 8 + 2 * (3 * 8 * 4), 0)


def test_narrow_types_have_their_own_arithmetic_and_bytes():
    half, small = ir.from_proto(models.mlp()), ir.from_proto(models.mlp())
    floats.narrow(half, "fp16")
    ranges = {value.name: (-4, 4) for value in quantize.observed(small)}
    quantize.quantize(small, Recipe(precision="int8"), ranges)
    normalize.standardize(small)
    operations, read = 2 * 4 * 32 * 64, 4 * 32 + 32 * 64
    inputs = {"x": normal(4, 32)}
    assert work_of(half, inputs, "a")[0] == [Work({"fp16": operations}, 2 * (read + 4 * 64))]
    assert work_of(small, inputs, "a")[0] == [Work({"int8": operations}, read + 4 * 4 * 64)]


def test_a_roofline_is_the_slower_of_arithmetic_and_memory_at_the_layers_own_size():
    peaks = Peaks({"fp16": 1e9}, [Copy(1000, 4e6), Copy(4000, 2e6), Copy(16000, 1e6)])
    assert peaks.roofline(Work({}, 400)).ms == pytest.approx(0.1)
    assert peaks.roofline(Work({}, 10**6)).ms == pytest.approx(1000)
    roofline = peaks.roofline(Work({"fp16": 10**7}, 400))
    assert (roofline.ms, roofline.bound) == (pytest.approx(10), "arithmetic")
