"""Whole sweeps and TensorRT builds of models that trip tuners."""

from pathlib import Path

import numpy as np
import onnx
import pytest

import routetune
from routetune.evaluators.backends.trt.backend import TensorRT
from routetune.evaluators.errors import RouteFailure
from routetune.evaluators.model import files
from routetune.evaluators.passes.recipe import Recipe
from routetune.evaluators.passes.transform import transform
from support.case_files import prepared, written
from support.models import gated, normal, run

CPU = {"backend": "onnxruntime", "device": "cpu"}
RTX = TensorRT("tensorrt-rtx", "cuda:0")
ON_TENSORRT = [
    *("layernorm_overflow", "huge_mask_constant", "if_branches", "loop_body", "tiny_probabilities"),
    *("discrete_outputs", "embedding_ids", "masked_mean", "dynamic_image", "shape_tensor"),
    *("kv_cache", "odd_names", "local_function", "decoder"),
]


@pytest.mark.parametrize("name", [*ON_TENSORRT, "nms", "asymmetric_qdq"])
def test_each_sweeps_to_an_engine_that_gives_the_expected_outputs(name):
    path, made = prepared(name)
    result = routetune.sweep(path, "fusion=basic", **CPU, **written(name)[1])
    assert {trial.status for trial in result.trials} <= {"eligible", "duplicate"}
    exported = onnx.load(routetune.export(output="best.onnx"))
    assert gated(lambda inputs: run(exported, inputs), made)[0]


@pytest.mark.parametrize("name", ON_TENSORRT)
def test_tensorrt_builds_each_in_fp32_and_fp16(name):
    pytest.importorskip("tensorrt_rtx")
    path, made = prepared(name)
    files.save(transform(path, Recipe(precision="fp16"), made), Path("half.onnx"))
    for source in (path, Path("half.onnx")):
        RTX.build(source, {}, made.info.profiles, plan := source.with_suffix(".plan"))
        assert plan.read_bytes()


@pytest.mark.gpu
@pytest.mark.parametrize("name", ON_TENSORRT)
def test_each_passes_on_the_gpu(name):
    path, options = written(name)
    routes = "precision=[fp16|mixed]" if name == "layernorm_overflow" else "precision=fp16"
    default, half, *mixed = routetune.sweep(path, routes, device="cuda", jobs=2, **options).trials
    assert default.status == "eligible", default.reason
    if name == "layernorm_overflow":
        assert (half.status, mixed[0].status) == ("inaccurate", "eligible")
        assert "square" in mixed[0].repair.keep
    elif name == "discrete_outputs":
        assert half.status == "inaccurate"
    else:
        assert half.status in ("eligible", "duplicate"), half.reason


def test_a_quantized_model_is_not_quantized_again_and_tensorrt_is_spared_it():
    path, made = prepared("asymmetric_qdq")
    with pytest.raises(routetune.InputError, match="quantized already"):
        routetune.sweep(path, "precision=int8", **CPU)
    with pytest.raises(routetune.InputError, match="QuantizeLinear 'q', DequantizeLinear 'd'"):
        routetune.sweep(path, backend="tensorrt-rtx")
    assert not Path(".tune").exists()
    pytest.importorskip("tensorrt_rtx")
    with pytest.raises(RouteFailure):
        RTX.build(path, {}, made.info.profiles, Path("plan"))


def test_a_custom_operator_with_a_reference_fails_its_trials_and_never_skips_the_gate():
    np.savez("in.npz", x=normal(1, 8))
    np.savez("out.npz", y=2 * normal(1, 8))
    given = {"inputs": "in.npz", "reference": "out.npz"}
    result = routetune.sweep(written("custom_op")[0], "fusion=none", **given, **CPU)
    assert result.verdict == "none_eligible"
    assert all("ScaleBy2" in trial.reason for trial in result.trials)
