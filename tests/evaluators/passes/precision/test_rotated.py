"""Rotating a product's input keeps the function, and lets 8 bits hold a large channel."""

import numpy as np
import onnx_ir as ir
import pytest

from routetune.evaluators.model import files, normalize
from routetune.evaluators.model.reference import Reference
from routetune.evaluators.passes import named
from routetune.evaluators.passes.base import Context
from routetune.evaluators.passes.precision import rotated
from support.models import build, normal


def two_products(width):
    model = ir.from_proto(
        build(
            f"(float[n,m,{width}] x) => (float[n,m,8] y, float[n,m,5] z)",
            "p = MatMul(x, w) y = Add(p, b) z = MatMul(x, v)",
            w=normal(width, 8),
            b=normal(8),
            v=normal(width, 5, seed=1),
        )
    )
    model.opset_imports[""] = 21
    normalize.standardize(model)
    return model


def outputs(model, x):
    return np.concatenate(list(Reference(files.serialize(model)).run({"x": x}).values()), -1)


@pytest.mark.parametrize("width", [128, 48, 7])
def test_the_rotation_alone_is_exact_and_joins_the_products(width):
    model, x = two_products(width), normal(2, 3, width)
    expected = outputs(model, x)
    assert len(rotated.rotate(model)) == 1
    assert [node.op_type for node in model.graph].count("MatMul") == 2
    np.testing.assert_allclose(outputs(model, x), expected, atol=1e-4)


def test_a_large_channel_does_not_round_the_others_away():
    x = normal(2, 30, 128)
    large = x + 100 * np.eye(128, dtype=np.float32)[3]
    errors = {}
    for name in ("int8-dynamic", "int8-rotated"):
        model = two_products(128)
        expected = outputs(model, large)
        named(name).run(model, Context(None))
        errors[name] = (outputs(model, large) - expected).std(axis=(0, 1)).mean()
    assert errors["int8-rotated"] < errors["int8-dynamic"] / 4
