import json
from pathlib import Path

import numpy as np
import onnx
import pytest
from click.testing import CliRunner

import routetune
from routetune.cli import explaining
from support import miscompiling, models

ON_CPU = {"backend": "onnxruntime", "device": "cpu"}


def swept(model, routes="precision=fp32", **options):
    models.save(model, Path("model.onnx"))
    return routetune.sweep("model.onnx", routes, **{"search": "full", "jobs": 2} | options)


def printed(*arguments):
    result = CliRunner().invoke(explaining.explain, arguments, catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.stdout


def one_outlier():
    """The third product reads one huge channel that it ignores, so 8 bits lose the others."""
    gain, ignoring = np.ones(32), models.normal(32, 32, seed=2) / 5
    gain[0], ignoring[0] = 300, 0
    return models.build(
        "(float[16,32] x) => (float[16,32] y)",
        """first = MatMul(x, u) a = Tanh(first) second = MatMul(a, v) b = Mul(second, gain)
        third = MatMul(b, w) c = Tanh(third) y = MatMul(c, u)""",
        u=models.normal(32, 32) / 6,
        v=models.normal(32, 32, seed=1) / 6,
        w=ignoring,
        gain=gain,
    )


def test_a_fault_that_needs_a_fusion_is_cut_down_to_the_fused_nodes(monkeypatch):
    miscompiling.install(monkeypatch.setattr)
    result = swept(miscompiling.blocks(8, faulty={5, 7}), "precision=fp16")
    found = routetune.explain(trial=result.trials[-1].id, output="small.onnx")
    assert (found.cause, found.nodes) == ("kernel", ["norm5", "middle5", "product5"])
    assert found.builds <= 25
    small = found.to_json()["model"]
    assert small["only_when_fused"] and small["shows_it"]
    assert small["error"] == pytest.approx(0.05, rel=0.1)

    onnx.checker.check_model("small.onnx", full_check=True)
    files = {"inputs": small["inputs"], "reference": small["reference"]}
    again = routetune.sweep("small.onnx", "precision=fp32", **files)
    assert again.baseline.status == "inaccurate"
    outputs = models.run(onnx.load("small.onnx"), dict(np.load(small["inputs"])))
    assert models.rel(outputs["product5"], np.load(small["reference"])["product5"]) < 0.002


def test_one_wrong_node_is_found_among_parts_that_do_not_build(monkeypatch):
    miscompiling.install(monkeypatch.setattr, chain=("Transpose",), refuses_ending_in="Relu")
    swept(miscompiling.blocks(3, faulty={2}))
    text = printed()
    assert "A wrong kernel" in text and "has 1 node:" in text and "Transpose  middle2" in text
    assert "could not be tried. One: the runtime said no" in text


def test_a_fault_of_kernels_for_a_range_of_shapes_keeps_the_range(monkeypatch):
    miscompiling.install(monkeypatch.setattr, only_with_ranges=True)
    swept(miscompiling.blocks(3, faulty={1}, batch="batch"), dim="batch=1,2,4")
    small = routetune.explain().to_json()["model"]
    assert small["shows_it"] and small["nodes"][-1]["name"] == "product1"
    assert small["shapes"]["max"] == {"x": [4, 16, 16]}


def test_int8_rounding_is_traced_to_the_layer_that_loses_most():
    swept(one_outlier(), "precision=[fp16|int8]", **ON_CPU)
    document = json.loads(printed("-o", "out/small.onnx", "--json"))
    assert (document["cause"], document["route"]) == ("rounding", {"precision": "int8"})
    assert document["first"]["node"] == document["largest"][0]["node"] == "third"
    assert document["rounding_error"] == pytest.approx(document["error"], rel=0.2)
    assert document["model"]["shows_it"] and document["builds"] <= 3
    assert document["model"]["nodes"] == [{"name": "third", "operator": "MatMul"}]
    assert "QuantizeLinear" in models.operators(onnx.load("out/small.onnx"))
    assert "It starts at MatMul 'third'" in printed()


def test_an_approximate_rewrite_is_named_as_the_cause():
    model = models.build(
        "(float[4,64] x) => (float[4,64] y)",
        "shifted = Sub(x, three) act = Gelu(shifted) y = MatMul(act, w)",
        opset=20,
        three=4.0,
        w=models.normal(64, 64),
    )
    swept(model, "tanh_gelu=on", **ON_CPU)
    found = routetune.explain(trial=1)
    assert found.cause == "rewrite" and found.to_json()["first"]["operator"] == "Gelu"


def test_a_wrong_reference_is_not_blamed_on_the_engine():
    inputs = {"x": models.normal(4, 32)}
    np.savez("in.npz", **inputs)
    np.savez("out.npz", y=models.run(models.mlp(), inputs)["y"] * 1.1)
    swept(models.mlp(), inputs="in.npz", reference="out.npz", **ON_CPU)
    found = routetune.explain(output="small.onnx")
    assert (found.cause, found.path) == ("reference", None) and not Path("small.onnx").exists()


def test_a_right_engine_has_nothing_to_explain_and_bad_requests_are_refused(sweep):
    sweep("build_fault=refuse")
    assert "passes the gate" in printed() and routetune.explain().cause == "none"
    for options, message in (
        ({"trial": 7}, "has no trial 7"),
        ({"trial": 1}, "gave no outputs to explain: the runtime said no"),
        ({"output": "mlp.onnx"}, "would destroy"),
    ):
        with pytest.raises(routetune.InputError, match=message):
            routetune.explain(**options)


@pytest.mark.gpu
@pytest.mark.parametrize("precision", ["fp32", "fp16", "bf16"])
def test_tensorrts_right_kernels_are_not_called_wrong(precision):
    result = swept(miscompiling.blocks(3, faulty=()), f"precision={precision}", device="cuda:0")
    document = routetune.explain(trial=result.trials[-1].id).to_json()
    print(json.dumps(document))
    assert document["cause"] in ("rounding", "none")
    assert document["cause"] == "none" or document["model"]["shows_it"]
