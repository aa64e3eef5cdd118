"""Real runtimes. TensorRT-RTX builds without a GPU, but runs only on one."""

import itertools
import json
from importlib import metadata
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import MagicMock

import numpy as np
import onnx
import pytest

from routetune.evaluators.backends import probing, timing, watch
from routetune.evaluators.backends.arena import Arena
from routetune.evaluators.backends.base import Machine
from routetune.evaluators.backends.ort import backend as ort
from routetune.evaluators.backends.ort.backend import OnnxRuntime
from routetune.evaluators.backends.trt import building, library
from routetune.evaluators.backends.trt.backend import TensorRT
from routetune.evaluators.errors import RouteFailure
from routetune.evaluators.model import files
from routetune.evaluators.model.specs import Profile
from routetune.evaluators.passes.recipe import Recipe
from routetune.evaluators.passes.transform import transform
from support import models, strict_tensorrt
from support.models import build, save, workload

RTX, CPU = TensorRT("tensorrt-rtx", "cuda:0"), OnnxRuntime("cpu")
RANGE = {"min_shapes": "x:1x3x16x16", "opt_shapes": "x:2x3x16x16", "max_shapes": "x:5x3x16x16"}
ON_GPU = [pytest.param(each, marks=pytest.mark.gpu) for each in (RTX, OnnxRuntime("cuda:0"))]


@pytest.fixture
def engine(tmp_path):
    """Builds a convolutional model with a dynamic batch."""
    made = workload(source := save(models.convnet("N"), tmp_path / "m.onnx"), **RANGE)

    def make(backend, recipe=None, options=None):
        if backend is RTX:
            pytest.importorskip("tensorrt_rtx")
        files.save(transform(source, recipe or Recipe(), made), tmp_path / "route.onnx")
        backend.build(tmp_path / "route.onnx", options or {}, made.info.profiles, make.path)
        return make.path.read_bytes()

    make.path, make.workload = tmp_path / "engine", made
    return make


@pytest.mark.parametrize("backend", [CPU, *ON_GPU])
@pytest.mark.parametrize("options", [{}, {"streams": "2"}, {"cuda_graph": "off"}])
def test_an_engine_passes_the_gate_at_every_shape_and_is_timed(engine, backend, options, tmp_path):
    if problem := backend.probe().problem:
        pytest.skip(problem)
    engine(backend)
    runner = backend.open(engine.path, options, tmp_path / "cache")
    assert models.gated(runner.infer_as_timed, engine.workload)[0]
    runner.bind(engine.workload.timed_inputs(None))
    measured = timing.measure(runner, timing.Window(1, 1, least_calls=10))
    runner.close()
    assert len(measured.latencies_ms) >= 10
    assert 0 < measured.median_ms <= measured.p99_ms <= measured.elapsed_ms


@pytest.mark.parametrize("backend", ON_GPU)
def test_calls_at_shapes_that_come_and_go_give_their_own_answers(engine, backend, tmp_path):
    if problem := backend.probe().problem:
        pytest.skip(problem)
    engine(backend)
    runner = backend.open(engine.path, {"streams": "2"}, tmp_path / "cache")
    for seed, rows in enumerate((2, 2, 2, 5, 2, 1, 1, 5, 5, 1, 2)):
        inputs = {"x": models.normal(rows, 3, 16, 16, seed=seed)}
        expected = models.run(models.convnet("N"), inputs)
        for name, output in runner.infer(inputs).items():
            assert models.rel(output, expected[name]) < 0.01
    runner.close()


@pytest.mark.gpu
@pytest.mark.parametrize(
    ("signature", "body", "shapes"),
    [
        (
            "(float[N,32] x) => (float[N,64] y)",
            "a = MatMul(x, w) y = Add(a, bias)",
            [(1, 32), (2, 32), (8, 32)],
        ),
        (
            "(float[1,8,H,W] x) => (float[1,64,?,?] y)",
            "a = Conv<strides=[2,2]>(x, k, bias) y = Relu(a)",
            [(1, 8, 3, 3), (1, 8, 4, 4), (1, 8, 9, 9)],
        ),
    ],
)
def test_a_first_call_of_one_row_or_pixel_leaves_later_answers_right(signature, body, shapes):
    if problem := RTX.probe().problem:
        pytest.skip(problem)
    sizes = {"w": (32, 64), "k": (64, 8, 3, 3), "bias": (64,)}
    weights = {name: models.normal(*size) for name, size in sizes.items() if f", {name}" in body}
    model = build(signature, body, **weights)
    profile = Profile(*({"x": shape} for shape in shapes))
    RTX.build(save(model, Path("m.onnx")), {}, [profile, profile], Path("plan"))
    for _ in range(2):  # The second time, from saved kernels.
        runner = RTX.open(Path("plan"), {}, Path("cache"))
        for number, shape in itertools.product((1, 0), shapes):
            inputs = {"x": models.normal(*shape)}
            assert (
                models.rel(runner.infer(inputs, number)["y"], models.run(model, inputs)["y"]) < 0.01
            )
        runner.close()


@pytest.mark.gpu
def test_onnx_runtime_sees_each_new_value_of_an_input_that_the_host_reads():
    backend = OnnxRuntime("cuda:0")
    if problem := backend.probe().problem:
        pytest.skip(problem)
    model = build(
        "(float[8] x, int64[1] start, int64[1] end, float[1] unused) => (float[2] y)",
        "part = Slice(x, start, end) y = Neg(part)",
    )
    runner = backend.open(save(model, Path("m.onnx")), {}, Path("cache"))
    x = np.arange(8, dtype=np.float32)
    calls = [
        {"x": x, "start": np.array([n]), "end": np.array([n + 2]), "unused": x[:1]}
        for n in (0, 0, 0, 3, 3, 5)
    ]
    expected = [models.run(model, inputs)["y"].tolist() for inputs in calls]
    assert [runner.infer(inputs)["y"].tolist() for inputs in calls] == expected

    resident = runner.resident()
    layout = {name: (value.shape, value.dtype) for name, value in calls[0].items()}
    tensors = Arena(resident.memory).place(layout | {"y": ((2,), x.dtype)})
    launch = resident.bind(tensors, {}, 0)
    for inputs, answer in zip(calls, expected, strict=True):
        for name, value in inputs.items():
            resident.memory.write(tensors[name].address, value)
        launch()
        assert resident.memory.read(tensors["y"])().tolist() == answer
    resident.close()
    runner.close()


@pytest.mark.gpu
@pytest.mark.parametrize(("rows", "between_mib"), [(19200, 600), ("N", 1024)])
def test_onnx_runtime_holds_what_its_tensors_take_on_a_gpu(rows, between_mib):
    """The weights take 192 MiB, and the hidden layer 600. An open shape rounds that one up."""
    backend = OnnxRuntime("cuda:0")
    if problem := backend.probe().problem:
        pytest.skip(problem)
    model = build(
        f"(float[{rows},1] x) => (float[{rows},1] y)",
        "h = MatMul(x, w) s = MatMul(h, v) i = Cast<to=7>(x) g = Gather(t, i) y = Add(s, g)",
        w=models.normal(1, 8192),
        v=models.normal(8192, 1),
        t=np.zeros(48 << 20, np.float32),
    )
    path, before = save(model, Path("m.onnx")), watch.used_memory_bytes("cuda:0")
    runner = backend.open(path, {}, Path("cache"))
    runner.infer_as_timed({"x": np.ones((19200, 1), np.float32)})
    held_mib = (watch.used_memory_bytes("cuda:0") - before) >> 20
    runner.close()
    assert 0 <= held_mib - 192 - between_mib < 128  # Its cuBLAS handles take about 70 MiB.


def test_rtx_builds_repeat_and_precisions_differ(engine):
    recipes = [
        Recipe(),
        Recipe(precision="fp16"),
        Recipe(precision="bf16", refused=("HardSwish",)),
        Recipe(precision="int8", float_base="fp16"),
        Recipe(precision="fp8", float_base="fp16"),
        Recipe(("space_to_depth", "channels_last_mean")),
    ]
    plans = [engine(RTX, recipe) for recipe in recipes]
    assert len(set(plans)) == len(recipes)
    assert engine(RTX, recipes[1]) == plans[1]


_MYELIN = (
    "IBuilder::buildSerializedNetwork: Error Code 1: Myelin ([myelin_graph.h:1250: "
    "attachExceptionMsgToGraph] MyelinCheckException: {} In compileGraph at /_src/code.cpp:1783)"
)


@pytest.mark.parametrize(
    ("message", "cause"),
    [
        (
            _MYELIN.format("cudnn_impl.cpp:1040: CHECK(dtype == myelinTypeFloat) failed. "),
            "it has no int8 convolution for this GPU",
        ),
        (
            _MYELIN.format("utils.h:405: CHECK(false) failed. cuDNN graph compilation failed."),
            "cuDNN cannot compile one of its layers for this GPU",
        ),
        (_MYELIN.format("other.cpp:7: No kernel."), "Myelin (No kernel.)"),
        ("IRuntime::load: Error Code 2: OutOfMemory (9 bytes)", "OutOfMemory (9 bytes)"),
    ],
)
def test_tensorrts_errors_are_told_without_its_internals(message, cause):
    assert library.plain_cause(message) == cause


def test_rtx_takes_builder_options(engine):
    options = {"tf32": "off", "workspace": "256", "aux_streams": "0", "sparsity": "on"}
    assert engine(RTX, options=options) != engine(RTX)


def test_rtx_names_what_it_refuses(engine, tmp_path):
    pytest.importorskip("tensorrt_rtx")
    path = save(build("(float[3,3] x) => (float y)", "y = Det(x)"), tmp_path / "det.onnx")
    with pytest.raises(RouteFailure, match="refuses Det 'y'") as caught:
        RTX.build(path, {}, engine.workload.info.profiles, engine.path)
    assert caught.value.refused_operators == ("Det",)


def test_onnx_runtimes_fusion_levels_differ(engine):
    engines = {level: engine(CPU, options={"fusion": level}) for level in ("none", "basic", "all")}
    assert engines["none"] != engines["basic"]
    machine = CPU.describe()
    assert CPU.fusion("all", machine).run_options != CPU.fusion("basic", machine).run_options
    assert "BatchNormalization" in models.operators(onnx.load_from_string(engines["none"]))
    assert "BatchNormalization" not in models.operators(onnx.load_from_string(engines["basic"]))


def test_full_tensorrt_gets_its_knobs_through_the_builder_config():
    trt = strict_tensorrt.module(strict_tensorrt.NEWEST)
    config = trt.IBuilderConfig
    options = {"opt_level": "5", "tiling": "fast", "-a:b": "on", "-c": "2"}
    building.build(library.Library(trt), Path("m.onnx"), options, [])
    assert config.build_route == "-a:b=on -c=2"
    assert config.builder_optimization_level == 5
    assert config.tiling_optimization_level is trt.TilingOptimizationLevel.FAST


def test_layers_are_traced_to_nodes():
    from routetune.evaluators.backends.trt.profiling import onnx_nodes

    layer = {"Name": "k0", "Metadata": "[ONNX Layer: /a[0]/Conv]\x1f[ONNX Layer: b]"}
    assert onnx_nodes(json.dumps({"Layers": [layer]})) == {"k0": ("/a[0]/Conv", "b")}


@pytest.mark.hardware("a machine with no GPU", present=not probing.has_driver())
def test_cuda_never_falls_back_to_the_cpu(engine):
    with pytest.raises(RouteFailure):
        engine(OnnxRuntime("cuda:0"))
    assert "no NVIDIA GPU driver" in OnnxRuntime("cuda:0").probe().problem


def test_a_gpu_that_the_runtime_refuses_is_explained():
    backend = MagicMock(**{"open.side_effect": RouteFailure("unsupported compute capability")})
    machine = Machine("tensorrt-rtx", "cuda:0", version="1.7", hardware="H200")
    assert "1.7 refuses H200: unsupported compute" in probing.try_out(backend, machine).problem


def test_two_onnxruntime_wheels_are_noticed(monkeypatch):
    wheels = [SimpleNamespace(name=name) for name in ("onnxruntime", "onnxruntime_gpu")]
    monkeypatch.setattr(metadata, "distributions", lambda: wheels)
    assert "pip uninstall -y onnxruntime onnxruntime-gpu" in ort.wheel_clash()
    wheels.pop()
    assert ort.wheel_clash() is None


@pytest.mark.parametrize(
    ("processes", "reasons", "said"),
    [(2, 0x1, []), (3, 0, ["Another process"]), (2, 0x40, ["its temperature"])],
)
def test_other_users_and_throttling_are_reported(monkeypatch, processes, reasons, said):
    pynvml = pytest.importorskip("pynvml")
    for name, result in {
        "nvmlInit": None,
        "nvmlShutdown": None,
        "nvmlDeviceGetHandleByUUID": None,
        "nvmlDeviceGetComputeRunningProcesses": [None] * processes,
        "nvmlDeviceGetCurrentClocksThrottleReasons": reasons,
    }.items():
        monkeypatch.setattr(pynvml, name, MagicMock(return_value=result))
    state = watch.gpu_state(Machine("tensorrt", "cuda:0", gpu_uuid="GPU-0"), own_workers=2)
    assert all(part in note for part, note in zip(said, state.notes, strict=True))
    assert state.has_company == (processes > 2)


def test_a_new_cpu_engine_makes_one_call_as_it_is_bound_so_that_its_threads_rest(mlp):
    runner = OnnxRuntime("cpu").open(mlp, {}, mlp.parent)
    runner._session = session = MagicMock(wraps=runner._session)
    for _ in range(2):
        runner.bind({"x": models.normal(4, 32)})
        assert session.run.call_count == 1
