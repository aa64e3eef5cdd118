import json
from pathlib import Path

import pytest
from click.testing import CliRunner

import routetune
from routetune.cli import main
from routetune.evaluators.backends.ort.backend import OnnxRuntime
from support import models


def test_layers_get_rooflines_from_peaks_that_are_measured_once_unless_too_low():
    model = models.mlp()
    for node in model.graph.node:
        node.name = ""
    models.save(model, Path("unnamed.onnx"))
    routetune.sweep("unnamed.onnx", "precision=fp32", backend="onnxruntime", device="cpu")
    document = routetune.profile().to_json()
    rate, layers = document["peaks"]["operations_per_s"]["fp32"], document["winner"]["layers"]
    operations = sum(layer["operations"].get("fp32", 0) for layer in layers)
    assert operations == 2 * 4 * 64 * (32 + 8)
    assert document["winner"]["floor_ms"] >= 1000 * operations / rate * 0.999 > 0
    for layer in layers:
        assert layer["gap_ms"] == max(0, layer["time_ms"] - layer["floor_ms"])

    doing = []
    again = routetune.profile(on_progress=lambda progress: doing.append(progress.doing))
    assert doing == ["Profiling default"]
    assert again.winner.peaks.operations_per_s == {"fp32": rate}
    assert [floor.ms for floor in again.winner.floors] == [layer["floor_ms"] for layer in layers]

    (stored,) = Path(".tune/peaks").iterdir()
    stored.write_text(json.dumps(document["peaks"] | {"operations_per_s": {"fp32": 1.0}}))
    text = CliRunner().invoke(main, ["profile"], catch_exceptions=False).stdout
    assert "Roofline" in text and "Gap" in text and "measured peaks: fp32" in text
    assert json.loads(stored.read_text())["operations_per_s"]["fp32"] > 1e6


def test_a_product_that_onnx_runtime_fuses_with_its_bias_is_traced_to_its_node():
    model = models.build(
        "(float[2,4,32] x) => (float[2,4,64] y)",
        "product = MatMul(x, w) y = Add(product, bias)",
        w=models.normal(32, 64),
        bias=models.normal(64),
    )
    path, inputs = models.save(model, Path("model.onnx")), {"x": models.normal(2, 4, 32)}
    layers = OnnxRuntime("cpu").layers(path, {}, (), inputs, 0, Path.cwd())
    (fused,) = (layer for layer in layers if "product" in layer.nodes)
    assert fused.name.startswith("product")


@pytest.mark.gpu
def test_tensorrts_layers_are_traced_to_all_the_arithmetic():
    models.save(models.mlp(batch=8192), Path("mlp.onnx"))
    routetune.sweep("mlp.onnx", "precision=fp16", search="full", device="cuda:0")
    document = routetune.profile().to_json()
    print(document)
    assert document["notes"] == [] and document["winner"]["floor_ms"] > 0
    assert len(document["peaks"]["copies"]) == 6
