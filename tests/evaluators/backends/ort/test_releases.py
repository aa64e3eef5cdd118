"""What an engine says of older runtimes. `benchmarks/onnxruntime_releases.py` asks real ones."""

from pathlib import Path

import numpy as np
import onnx
import pytest

from routetune.evaluators.backends.ort import building, portability, releases
from routetune.evaluators.backends.ort.backend import OnnxRuntime
from routetune.evaluators.model import versions
from support import models

SIGNATURE = "(float[1,32] x) => (float[1,32] y)"
ROUNDED = "a = QuantizeLinear(x, s, z) y = DequantizeLinear(a, s, z)"


def built(model):
    model.ir_version = 13
    building.build(models.save(model, Path("model.onnx")), "cpu", "basic", [], Path("engine"))
    return Path("engine")


def product(bits):
    body = f"y = com.microsoft.MatMulNBits<K=32, N=32, bits={bits}, block_size=32>(x, w, s)"
    weights = np.arange(128 * bits).astype(np.uint8).reshape(32, 1, -1)
    model = models.build(SIGNATURE, body, w=weights, s=np.ones(32))
    model.opset_import.add(domain="com.microsoft", version=1)
    return model


def test_an_engine_states_only_the_versions_that_it_needs():
    engine = built(models.build(SIGNATURE, "y = Neg(x)", opset=18))
    model = onnx.load(engine, format="protobuf")
    assert (model.ir_version, [each.domain for each in model.opset_import]) == (8, [""])
    assert "It loads in ONNX Runtime 1.20 and later." in OnnxRuntime("cpu").engine_needs(engine, {})


@pytest.mark.parametrize(
    ("model", "oldest"),
    [
        (models.build(SIGNATURE, "y = Neg(x)", opset=23), "1.23"),
        (models.build(SIGNATURE, "a = Cast<to=3>(x) b = Max(a, a) y = Cast<to=1>(b)"), "1.24"),
        (models.build(SIGNATURE, ROUNDED, opset=23, s=0.5, z=np.uint8(9)), "1.24"),
        (product(4), "1.20"),
        (product(8), "1.22"),
    ],
)
def test_it_names_the_first_release_with_all_that_it_uses(model, oldest):
    engine, inputs = built(model), {"x": 9 * models.normal(1, 32)}
    assert portability.oldest_release(engine) == oldest
    found = OnnxRuntime("cpu").open(engine, {}, Path("cache")).infer(inputs)
    assert models.rel(found["y"], models.run(model, inputs)["y"]) < 1e-6


def test_an_operator_that_the_table_lacks_needs_the_release_that_built_it():
    model = models.build(SIGNATURE, "y = custom.New(x)")
    assert releases.oldest(model, versions.element_types(model), builder=(1, 99)) == (1, 99)


def test_an_engine_of_an_earlier_version_says_nothing():
    assert portability.oldest_release(models.save(models.mlp(), Path("engine"))) == ""
