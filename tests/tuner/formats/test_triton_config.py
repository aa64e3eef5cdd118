from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import pytest

import routetune
from routetune.configs.settings import make_settings
from routetune.evaluators.backends.ort.backend import OnnxRuntime
from routetune.evaluators.backends.trt.backend import TensorRT
from routetune.evaluators.tasks.inspection import inspect
from routetune.formats import triton, triton_config
from support.models import build, normal, save

TENSORRT = TensorRT("tensorrt", "cuda:0")
RELU = build("(float[N,T] x) => (float[N,T] y)", "y = Relu(x)")


def planned(model, backend=None, **options):
    settings = make_settings(None, {"model": save(model, Path("model.onnx")), **options})
    backend = backend or OnnxRuntime("cpu")
    return SimpleNamespace(model=inspect(settings), backend=backend, settings=settings)


def config_of(plan, engine=None):
    """Each model here gives a `y` in the shape of its `x`."""
    path = save(engine, Path("engine.onnx")) if engine else plan.settings.model
    return triton_config.config(plan, {}, path, {"y": plan.model.profile.opt["x"]})


@pytest.mark.parametrize(("dims", "reshape"), [("", None), ("[N]", {})])
def test_an_empty_reshape_is_written_only_under_a_batch(dims, reshape):
    model = build(f"(float{dims} x) => (float{dims} y)", "y = Relu(x)")
    plan = planned(model, dim="N=1,2,4" if dims else None)
    config = config_of(plan)
    for tensor in (*config["input"], *config["output"]):
        assert (tensor["dims"], tensor.get("reshape")) == ([1], reshape)
    assert any("no scalars" in each for each in triton.caveats(plan, {})) == (not dims)


@pytest.mark.parametrize(
    ("declared", "largest_batch", "dims"),
    [("N,T", 4, [-1]), ("N,8", 4, [8]), ("1,8", 0, [1, 8])],
)
def test_an_onnx_engines_outputs_have_its_own_dimensions(declared, largest_batch, dims):
    engine = build(f"(float[N,T] x) => (float[{declared}] y)", "y = Relu(x)")
    config = config_of(planned(RELU, dim=["N=1,2,4", "T=8"]), engine)
    assert (config["max_batch_size"], config["output"][0]["dims"]) == (largest_batch, dims)


def test_a_size_that_only_the_runtime_infers_is_written():
    model = build("(float[N,4] x) => (float[N,C] y)", "y = MatMul(x, w)", w=normal(4, 4))
    assert config_of(planned(model, dim="N=1,2,4"))["output"][0]["dims"] == [4]


def test_an_input_of_unknown_rank_is_refused():
    engine = build("(float[N,T] x) => (float[N,T] y)", "y = Relu(x)")
    engine.graph.input[0].type.tensor_type.ClearField("shape")
    with pytest.raises(routetune.InputError, match="'x' has no declared rank"):
        config_of(planned(RELU, dim=["N=1", "T=8"]), engine)


def test_a_model_with_an_optional_input_is_not_batched():
    signature = "(float[N,4] x, float[N,4] state) => (float[N,4] y)"
    plan = planned(build(signature, "y = Add(x, state)", state=normal(1, 4)), dim="N=1,2,4")
    config = config_of(plan)
    assert (config["max_batch_size"], config["input"][1]["optional"]) == (0, True)
    assert any("optional input" in each for each in triton.caveats(plan, {}))


@pytest.mark.parametrize(
    ("profiles", "objective", "largest_batch", "listed"),
    [
        (["N=1,2,4 T=8", "N=5,8,16 T=8"], "latency", 16, ["0", "1"]),
        (["N=1,2,4 T=8", "N=5,8,16 T=8"], "throughput", 2, ["0"]),
        (["N=1,2,4 T=8", "N=8,8,16 T=8"], "latency", 0, ["0", "1"]),
        (["N=1,2,8 T=1,8,8", "N=1,1,2 T=1,64,64"], "latency", 0, ["0", "1"]),
        (["N=1,2,8 T=1,8,8", "N=1,2,8 T=9,64,64"], "latency", 8, ["0", "1"]),
    ],
)
def test_every_batch_that_triton_can_form_has_a_profile(profiles, objective, largest_batch, listed):
    plan = planned(RELU, TENSORRT, profile=profiles)
    plan.settings = replace(plan.settings, objective=objective)
    config = config_of(plan)
    assert (config["max_batch_size"], config["instance_group"]["profile"]) == (
        largest_batch,
        listed,
    )


def test_a_version_compatible_plan_comes_with_the_servers_flag():
    plan = planned(RELU, TENSORRT, dim=["N=1", "T=8"])
    (caveat,) = triton.caveats(plan, {"version_compatible": "on"})
    assert "--backend-config=tensorrt,version-compatible=true" in caveat
    assert triton.caveats(plan, {}) == []
