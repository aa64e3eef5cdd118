"""A written-out rotary embedding becomes one operator, where that is the same function."""

import numpy as np
import onnx_ir as ir
import pytest

from routetune.evaluators.model.specs import Profile
from routetune.evaluators.passes import sites
from routetune.evaluators.passes.base import Context
from support.models import build, normal, run

ROTATION = """low = Slice(x, zero, half, last) high = Slice(x, half, end, last) minus = Neg(high)
    turned = Concat<axis=-1>(minus, low) c = Unsqueeze(cos, one) s = Unsqueeze(sin, one)
    a = Mul(x, c) b = Mul(s, turned) y = Add(a, b)"""
COMPUTED = "angles = Gather(rates, places) both = Concat<axis=-1>(angles, angles) "
COMPUTED += "cos = Cos(both) sin = Sin(both) "
LOOKED_UP = "cos = Gather(first, places) sin = Gather(second, places) "


@pytest.mark.parametrize(
    ("body", "repeats", "is_fused"),
    [
        (COMPUTED + ROTATION, 2, True),
        (LOOKED_UP + ROTATION, 2, True),
        (LOOKED_UP + ROTATION, 1, False),
        (COMPUTED + ROTATION.replace("Neg(high)", "Neg(low)"), 2, False),
    ],
)
def test_it_computes_the_same(body, repeats, is_fused):
    tables = {
        name: np.tile(normal(9, 8 // repeats, seed=seed), repeats)
        for seed, name in enumerate(("first", "second"))
    }
    model = build(
        "(float[batch,2,tokens,8] x, int64[1,tokens] places) => (float[batch,2,tokens,8] y)",
        body,
        rates=normal(9, 4),
        **{"zero": [0], "half": [4], "end": [2**63 - 1], "last": [3], "one": [1], **tables},
    )
    inputs = {"x": normal(3, 2, 5, 8), "places": np.arange(5)[None]}
    low, high = ({"x": (n, 2, n, 8), "places": (1, n)} for n in (1, 5))
    fused = sites.apply(ir.from_proto(model), ["rotary"], Context(Profile(low, high, high)))
    assert any(node.op_type == "RotaryEmbedding" for node in fused.graph) == is_fused
    found = run(ir.to_proto(fused), inputs)["y"]
    np.testing.assert_allclose(found, run(model, inputs)["y"], atol=1e-6)


def test_an_output_layer_that_is_tied_to_the_embeddings_gets_a_weight():
    model = build(
        "(int64[1,2] ids) => (float[1,2,4100] y)",
        "x = Gather(words, ids) head = Transpose(words) y = MatMul(x, head)",
        words=normal(4100, 1024),
    )
    shapes = {"ids": (1, 2)}
    folded = sites.apply(ir.from_proto(model), ["fold_constants"], Context(Profile(*[shapes] * 3)))
    assert [node.op_type for node in folded.graph] == ["Gather", "MatMul"]
    inputs = {"ids": np.array([[3, 7]])}
    found = run(ir.to_proto(folded), inputs)["y"]
    np.testing.assert_allclose(found, run(model, inputs)["y"], atol=1e-3)
