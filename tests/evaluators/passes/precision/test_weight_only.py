import numpy as np
import onnx_ir as ir

from routetune.evaluators.passes.precision import smoothing
from routetune.evaluators.passes.recipe import Recipe
from routetune.evaluators.passes.transform import transform
from support.models import build, normal, run, save, signature, workload


def test_a_few_large_channels_do_not_round_away_the_rest_of_their_blocks(tmp_path, monkeypatch):
    """As before GPT-2's output layer, they are all but constant."""
    offsets = np.where(np.arange(128) % 32 == 5, 100, 0).astype(np.float32)
    text = "h = Add(x, offsets) y = MatMul(h, w)"
    model = build(signature(2, x=(16, 128)), text, offsets=offsets, w=normal(128, 256))
    made = workload(path := save(model, tmp_path / "m.onnx"))
    inputs = {"x": normal(16, 128, seed=7)}

    def error():
        rounded = transform(path, Recipe(precision="int8-weights", cpu=True), made)
        return np.std(run(ir.to_proto(rounded), inputs)["y"] - run(model, inputs)["y"])

    smoothed = error()
    monkeypatch.setattr(smoothing, "smooth_products", lambda layers, seen: None)
    assert smoothed < error() / 2
