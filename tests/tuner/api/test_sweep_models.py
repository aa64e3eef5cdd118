"""Awkward models, from file to export."""

from pathlib import Path

import numpy as np
import onnx
import pytest

import routetune
from routetune.configs.settings import Settings
from routetune.evaluators.data.samples.expected import ReferenceRunner
from routetune.evaluators.model.specs import ModelInfo
from support import cases, models
from support.models import build, normal, run, save

CPU = {"backend": "onnxruntime", "device": "cpu"}
X = {"x": normal(4, 32)}


def made_dynamic_by_editing_its_input():
    model = onnx.shape_inference.infer_shapes(models.mlp(1))
    model.graph.input[0].type.tensor_type.shape.dim[0].dim_param = "N"
    return model


def with_an_untyped_output():
    model = models.mlp("N")
    model.graph.output.add(name="c")
    return model


def with_an_output_listed_twice():
    model = models.mlp("N")
    model.graph.output.append(model.graph.output[0])
    return model


@pytest.mark.parametrize(
    "edited",
    [made_dynamic_by_editing_its_input, with_an_untyped_output, with_an_output_listed_twice],
)
def test_models_that_were_edited_by_hand(edited):
    routes = "fusion=none × precision=[fp32|fp16]"
    result = routetune.sweep(save(edited(), Path("m.onnx")), routes, dim="N=1,4,8", **CPU)
    assert {trial.status for trial in result.trials[1:]} <= {"eligible", "duplicate"}
    exported = onnx.load(routetune.export(output="best.onnx"))
    assert models.rel(run(exported, X)["y"], run(edited(), X)["y"]) < 0.01


def test_an_invalid_graph_is_not_blamed_on_custom_operators():
    model = models.mlp()
    model.graph.node[1].name = model.graph.node[0].name
    with pytest.raises(
        routetune.InputError, match=r"reference: This is an invalid.*Export it again"
    ):
        models.workload(save(model, Path("m.onnx")))


def test_a_model_that_draws_noise_is_refused_unless_its_inputs_turn_that_off():
    text = "noise = RandomNormalLike(x) scaled = Mul(noise, level) y = Add(x, scaled)"
    save(build("(float[4,32] x, float level) => (float[4,32] y)", text), Path("m.onnx"))
    with pytest.raises(routetune.InputError, match="random numbers in RandomNormalLike 'noise'"):
        routetune.sweep("m.onnx", "fusion=all", **CPU)
    assert not list(Path(".tune/engines").glob("*"))
    np.savez("quiet.npz", **X, level=np.float32(0))
    assert routetune.sweep("m.onnx", "fusion=all", inputs="quiet.npz", **CPU).winner.loss == 0


def test_an_old_opset_is_upgraded_on_a_copy():
    text = "g = Gemm<broadcast=1>(x, w, b) y = Relu(g)"
    model = build("(float[4,32] x) => (float[4,8] y)", text, 6, w=normal(32, 8), b=normal(8))
    before = save(model, Path("old.onnx")).read_bytes()
    result = routetune.sweep("old.onnx", "fusion=none", **CPU)
    assert any("upgraded copy" in note for note in result.notes)
    exported = run(onnx.load(routetune.export(output="best.onnx")), X)["y"]
    assert models.rel(exported, np.maximum(X["x"] @ normal(32, 8) + normal(8), 0)) < 1e-5
    assert Path("old.onnx").read_bytes() == before


def test_a_model_in_fp16_is_tuned_as_it_is():
    weight = normal(32, 8).astype(np.float16)
    model = build("(float16[4,32] x) => (float16[4,8] y)", "y = MatMul(x, w)", w=weight)
    result = routetune.sweep(save(model, Path("m.onnx")), "precision", **CPU)
    assert [trial.status for trial in result.trials] == ["eligible"]


def test_a_custom_operator_runs_from_its_plugin():
    from onnxruntime_extensions import get_library_path

    model = build("(float[4,32] x) => (float[4,32] n, float[4,32] p)", "n, p = custom.NegPos(x)")
    model.graph.node[0].domain = model.opset_import[1].domain = "ai.onnx.contrib"
    path = save(model, Path("m.onnx"))
    assert routetune.sweep(path, "fusion=none", plugin=get_library_path(), **CPU).winner.loss == 0
    Path("other.so").write_bytes(b"not a library")
    for plugin, cause in (
        ((), "--plugin"),
        ("other.so", "no operators"),
        ("no.so", "cannot be read"),
    ):
        with pytest.raises(routetune.InputError, match=cause):
            routetune.sweep(path, plugin=plugin, **CPU)


def test_the_fix_fits_what_keeps_a_model_from_loading():
    newer, twins = (build("(float[2] x) => (float[2] y)", "a = Neg(x) y = Abs(a)") for _ in "ab")
    newer.opset_import[0].version = 99
    twins.graph.node[0].name = twins.graph.node[1].name = "same"
    info = ModelInfo((), (), (), opset=18)
    for model, fix in ((newer, "an older opset"), (twins, "if onnx.checker finds a fault")):
        settings = Settings(model=save(model, Path("m.onnx")))
        with pytest.raises(routetune.InputError, match=fix):
            ReferenceRunner(settings, info).run({}, "a sample")


def test_stale_declared_shapes_do_not_fix_the_batch_of_the_export():
    routetune.sweep(save(cases.stale_shapes(), Path("m.onnx")), "fusion=all", **CPU)
    exported = onnx.load(routetune.export(output="best.onnx"))
    assert run(exported, {"x": normal(3, 4, 8)})["y"].shape == (3, 32)


def test_the_default_cpu_export_holds_no_layout_and_each_form_lays_it_out_on_opening():
    routetune.sweep(save(cases.cpu_layout(), Path("m.onnx")), "fusion=all", **CPU)
    exported = onnx.load(routetune.export(output="best.onnx"))
    assert not any("nchwc" in node.domain for node in exported.graph.node)
    repository = routetune.export(output="repository", format="triton")
    assert (repository / "m/1/model.onnx").read_bytes() == Path("best.onnx").read_bytes()
    assert "level: 0" in (repository / "m/config.pbtxt").read_text()
    with routetune.load(routetune.export(output="best.zip", format="bundle")) as engine:
        assert engine.manifest["run_settings"] == {"layout": "on"}
