"""Inputs that have a default, and weights that are listed as inputs."""

from pathlib import Path

import numpy as np
import onnx
import onnx_ir as ir
import pytest

import routetune
from routetune.evaluators.backends.ort.backend import OnnxRuntime
from routetune.evaluators.backends.trt.backend import TensorRT
from routetune.evaluators.model import defaults, files
from routetune.evaluators.passes.recipe import Recipe
from routetune.evaluators.passes.transform import transform
from support import cases, models
from support.models import build, normal, run, save

CPU = {"backend": "onnxruntime", "device": "cpu"}
X = {"x": normal(4, 32)}
CALLS = [X | {"gain": np.array(2, np.float32)}, X]


def prepared(model, **options):
    path = save(model, Path("m.onnx").absolute())
    return path, models.workload(path, **options)


def assert_takes_gain(call, tolerance):
    for inputs in CALLS:
        assert models.rel(call(inputs)["y"], run(cases.optional_input(), inputs)["y"]) < tolerance


@pytest.mark.parametrize(
    "recipe",
    [
        Recipe(("static_shapes", "fold_constants", "fold_scale")),
        Recipe(precision="fp16"),
        Recipe(precision="int8", cpu=True),
        Recipe(precision="int8-weights", cpu=True),
    ],
)
def test_every_route_keeps_the_input_and_its_default(recipe):
    np.savez("in.npz", **CALLS[0])
    path, made = prepared(cases.optional_input(), inputs="in.npz", calibration="in.npz")
    model = ir.to_proto(transform(path, recipe, made))
    onnx.checker.check_model(model, full_check=True)
    assert_takes_gain(lambda inputs: run(model, inputs), 0.1)


def test_every_export_takes_it_or_does_without():
    path = save(cases.optional_input(), Path("m.onnx"))
    result = routetune.sweep(path, "precision=fp16", **CPU)
    assert {trial.status for trial in result.trials} == {"eligible"}
    assert any("gated at their defaults: 'gain'" in note for note in result.notes)
    for format in ("engine", "onnx"):
        exported = onnx.load(routetune.export(output="best.onnx", format=format))
        assert_takes_gain(lambda inputs, model=exported: run(model, inputs), 0.01)
    with routetune.load(routetune.export(output="best.zip", format="bundle")) as engine:
        assert_takes_gain(engine.run, 0.01)
    config = (routetune.export(output="repository", format="triton") / "m/config.pbtxt").read_text()
    assert config.count("optional: true") == 1


def test_samples_may_give_it_or_leave_it_out():
    Path("in").mkdir()
    np.savez("in/0.npz", **CALLS[0])
    np.savez("in/1.npz", **CALLS[1])
    made = prepared(cases.optional_input(), inputs="in")[1]
    assert [float(made.inputs(index)["gain"]) for index in (0, 1)] == [2, 0.5]


def test_a_file_without_a_name_is_for_the_one_required_input():
    np.save("a.npy", X["x"])
    made = prepared(cases.optional_input(), inputs="a.npy")[1]
    assert np.array_equal(made.inputs(0)["x"], X["x"])


def test_a_default_may_be_infinite_decide_a_shape_or_lie_outside_the_range_asked_for():
    model = build(
        "(float[N,8] x, float[N,8] offset, float most, int64[1] k) => (float[N,?] y)",
        "a = Add(x, offset) b = Min(a, most) y, at = TopK(b, k)",
        offset=normal(1, 8),
        most=np.inf,
        k=[3],
    )
    made = prepared(model, dim="N=4")[1]
    profile = made.info.profile
    assert defaults.of(made.info.inputs)["most"] == np.inf
    assert profile.takes({"x": normal(4, 8), **defaults.of(made.info.inputs)})
    assert profile.takes({"offset": normal(4, 8)})
    assert made.reference(0)["y"].shape == (4, 3)


def test_a_decoder_may_have_one():
    model = cases.decoder()
    model.graph.input.append(onnx.helper.make_tensor_value_info("low", onnx.TensorProto.FLOAT, []))
    made = prepared(model, prompt_tokens=4, new_tokens=4)[1]
    assert made.info.decoder
    assert made.inputs(0)["low"] == -1e4
    np.savez("prompt.npz", input_ids=[[5, 6]], low=np.float32(-1))
    with pytest.raises(routetune.InputError, match="A prompt gives 'low'"):
        prepared(model, inputs="prompt.npz")


def test_a_tensorrt_plan_takes_it_as_an_input_and_holds_no_default():
    pytest.importorskip("tensorrt_rtx")
    profiles = prepared(cases.optional_input())[1].info.profiles
    plans = set()
    for gain in (0.5, 3.0):
        source = save(cases.optional_input(gain), Path("source.onnx"))
        TensorRT("tensorrt-rtx", "cuda:0").build(source, {}, profiles, Path("plan"))
        plans.add(Path("plan").read_bytes())
    assert len(plans) == 1
    assert b"gain" in plans.pop()


@pytest.mark.parametrize("ir_version", [3, 8])
def test_weights_that_are_all_listed_as_inputs_still_fold(ir_version):
    model = build(
        "(float[2,3,8,8] x, float[8,3,3,3] w, float[8] gain, float[8] shift, float[8] variance) "
        "=> (float[2,8,6,6] y)",
        "a = Conv(x, w) y = BatchNormalization(a, gain, shift, shift, variance)",
        8,
        w=normal(8, 3, 3, 3),
        gain=normal(8, seed=1),
        shift=normal(8),
        variance=np.full(8, 2.0),
    )
    model.ir_version = ir_version
    path, made = prepared(model)
    assert [spec.name for spec in made.info.inputs] == ["x"]
    assert any("listed among the inputs" in note for note in made.info.notes) == (ir_version > 3)
    files.save(transform(path, Recipe(("fold_batchnorm",)), made), Path("folded.onnx"))
    assert models.operators(onnx.load("folded.onnx")) == ["Conv"]
    for source in (path, Path("folded.onnx")):
        OnnxRuntime("cpu").build(source, {}, [], Path("engine"))
        runner = OnnxRuntime("cpu").open(Path("engine"), {"layout": "on"}, Path("cache"))
        assert models.rel(runner.infer_as_timed(made.inputs(0))["y"], made.reference(0)["y"]) < 1e-5
