"""What ONNX Runtime's engines hold, and how building one fails."""

import errno
import resource
import shutil
import subprocess
import sys
from collections import Counter
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import onnx
import onnx_ir as ir
import pytest

from routetune.evaluators.backends.base import Machine
from routetune.evaluators.backends.ort import building, portability
from routetune.evaluators.backends.ort.backend import OnnxRuntime
from routetune.evaluators.errors import RouteFailure
from routetune.evaluators.passes.recipe import Recipe
from routetune.evaluators.passes.transform import transform
from support import cases, models
from support.models import build, normal, run, save

CPU = OnnxRuntime("cpu")
ALL = CPU.fusion("all", Machine(CPU.name, "cpu"))
IMAGE = {"x": normal(1, 3, 8, 8)}
HAS_AVX512 = Path("/proc/cpuinfo").exists() and "avx512f" in Path("/proc/cpuinfo").read_text()

# Nearly all its time goes on translating code that runs once, so it is told not to optimise that.
VALGRIND = ["valgrind", "-q", "--tool=none", "--vex-iropt-level=0", "--smc-check=none"]
# Prints each file's largest error, on ONNX Runtime as a user opens it.
OTHER_CPU = """
import sys, numpy, onnxruntime
sample = numpy.load("sample.npz")
options = onnxruntime.SessionOptions()
options.intra_op_num_threads = 1
for path in sys.argv[1:]:
    session = onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])
    print(abs(session.run(None, {"x": sample["x"]})[0] - sample["y"]).max())
"""


def built(model, name="engine", options=ALL.options):
    CPU.build(save(model, Path("model.onnx")), options, [], Path(name))
    return Path(name)


def laid_out(source, name="laid-out"):
    """As the released version stored its default engine."""
    building.optimise(Path(source), "cpu", "all", (), Path(name))
    return Path(name)


def operators(path):
    return Counter((node.domain, node.op_type) for node in onnx.load(path).graph.node)


def with_precision(model, precision):
    path = save(model, Path("source.onnx").absolute())
    recipe = Recipe(precision=precision, cpu=True)
    return ir.to_proto(transform(path, recipe, models.workload(path)))


@pytest.mark.parametrize("precision", ["fp32", "int8"])
@pytest.mark.parametrize("options", [ALL.options, {}])
def test_an_engine_holds_no_layout_and_opens_into_the_nodes_of_full_optimisation(
    precision, options
):
    engine = built(with_precision(cases.cpu_layout(), precision), options=options)
    assert not any("nchwc" in domain for domain, _ in operators(engine))
    assert portability.caveats(engine) == []
    assert operators(laid_out(engine, "opened")) == operators(laid_out("model.onnx"))


@pytest.mark.parametrize(("options", "level"), [(ALL.run_options, 0), ({}, 2)])
def test_it_is_laid_out_on_opening_only_where_its_run_options_say_so(options, level):
    engine = built(cases.cpu_layout())
    runner = CPU.open(engine, options, Path("cache"))
    opened_at = runner._session.get_session_options().graph_optimization_level.name
    assert opened_at == ("ORT_ENABLE_ALL" if options else "ORT_DISABLE_ALL")
    assert models.rel(runner.infer_as_timed(IMAGE)["y"], run(cases.cpu_layout(), IMAGE)["y"]) < 1e-5
    assert CPU.triton_serving(options).optimization["graph"] == {"level": level}
    assert ("ORT_ENABLE_ALL" in CPU.engine_needs(engine, options)[0]) == bool(options)


@pytest.mark.parametrize("has_weights_file", [False, True])
def test_layers_are_timed_as_laid_out_and_traced_to_the_model(monkeypatch, has_weights_file):
    if has_weights_file:
        monkeypatch.setattr(building, "LARGEST_SINGLE_FILE_BYTES", 1000)
    source = save(cases.cpu_layout(), Path("model.onnx"))
    Path("scratch").mkdir()
    layers = CPU.layers(source, {**ALL.options, **ALL.run_options}, [], IMAGE, 0, Path("scratch"))
    assert len(layers) == operators(laid_out(source)).total()
    assert [layer.nodes for layer in layers if layer.nodes] == [("a", "b"), ("y",)]


@pytest.mark.hardware("a CPU for which channels are blocked", present=HAS_AVX512)
def test_an_engine_that_holds_a_layout_still_opens_and_says_so():
    engine = laid_out(save(cases.cpu_layout(), Path("model.onnx")))
    outputs = CPU.open(engine, {}, Path("cache")).infer(IMAGE)
    assert models.rel(outputs["y"], run(cases.cpu_layout(), IMAGE)["y"]) < 1e-5
    assert "one processor's vector width" in CPU.engine_needs(engine, {})[-1]


@pytest.mark.slow
@pytest.mark.hardware("AVX-512", present=HAS_AVX512)
@pytest.mark.skipif(not shutil.which("valgrind"), reason="no valgrind")
def test_an_engine_is_right_on_a_cpu_with_another_vector_width(monkeypatch):
    """Valgrind hides AVX-512. The laid-out copy shows that it does."""
    monkeypatch.setenv("OPENBLAS_NUM_THREADS", "1")
    engine = built(cases.cpu_layout())
    np.savez("sample.npz", **IMAGE, **run(cases.cpu_layout(), IMAGE))
    command = [*VALGRIND, sys.executable, "-c", OTHER_CPU]
    ran = subprocess.run(
        [*command, engine, laid_out("model.onnx")], capture_output=True, check=True
    )
    portable_error, laid_out_error = map(float, ran.stdout.split())
    assert portable_error < 1e-4
    assert laid_out_error > 0.1


@pytest.mark.parametrize(("largest", "saturates"), [(64, False), (127, True), (-128, True)])
def test_int8_weights_that_can_saturate_elsewhere_are_named(largest, saturates):
    weights = np.full((8, 4), largest, np.int8)
    model = build("(uint8[2,8] x) => (int32[2,4] y)", "y = MatMulInteger(x, w)", w=weights)
    assert any("without VNNI" in each for each in portability.caveats(built(model))) == saturates


def test_an_engine_names_its_runtime_once_and_equal_engines_stay_equal():
    import onnxruntime

    model = models.mlp()
    onnx.helper.set_model_props(model, {"labels": "cat, dog", "routetune.runtime": "older"})
    engine = built(model)
    assert [(entry.key, entry.value) for entry in onnx.load(engine).metadata_props] == [
        ("labels", "cat, dog"),
        ("routetune.runtime", f"onnxruntime {onnxruntime.__version__}"),
        ("routetune.provider", "CPUExecutionProvider"),
        ("routetune.oldest_runtime", "onnxruntime 1.20"),
    ]
    assert engine.read_bytes() == built(model, "again", {"fusion": "extended"}).read_bytes()


@pytest.mark.parametrize("options", [{"fusion": "none"}, ALL.options])
def test_fp16_loads_where_both_branches_read_an_outer_value(options):
    model = cases.branches_share_a_value()
    engine = built(with_precision(model, "fp16"), options=options)
    runner = CPU.open(engine, ALL.run_options, Path("cache"))
    for condition in (True, False):
        inputs = {"x": normal(4, 8), "c": np.array(condition)}
        assert models.rel(runner.infer_as_timed(inputs)["y"], run(model, inputs)["y"]) < 0.01


@pytest.mark.parametrize("batch", [{"dim_param": "N"}, {}, {"dim_value": -1}, {"dim_param": ""}])
def test_stale_declared_shapes_are_not_folded_into_the_default_engine(batch):
    model = cases.stale_shapes()
    model.graph.input[0].type.tensor_type.shape.dim[0].CopyFrom(
        onnx.TensorShapeProto.Dimension(**batch)
    )
    runner = CPU.open(built(with_precision(model, "fp32")), ALL.run_options, Path("cache"))
    assert runner.infer_as_timed({"x": normal(3, 4, 8)})["y"].shape == (3, 32)


def test_an_optional_input_is_bound_anew_for_each_call():
    model = cases.optional_input()
    runner = CPU.open(built(model), ALL.run_options, Path("cache"))
    for gain in (2, 3):
        inputs = {"x": normal(32, 4).T, "gain": np.array(gain, np.float32)}
        assert models.rel(runner.infer_as_timed(inputs)["y"], run(model, inputs)["y"]) < 1e-5


@contextmanager
def files_limited_to(size_bytes):
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size_bytes, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)


@pytest.mark.parametrize("has_weights_file", [False, True])
@pytest.mark.parametrize("limit_bytes", [0, 5000])
def test_a_failed_write_is_the_machines_fault(mlp, monkeypatch, has_weights_file, limit_bytes):
    if has_weights_file:
        monkeypatch.setattr(building, "LARGEST_SINGLE_FILE_BYTES", 1000)
    with pytest.raises(OSError, match="too large") as raised, files_limited_to(limit_bytes):
        CPU.build(mlp, {}, [], Path("engine"))
    assert raised.value.errno == errno.EFBIG


def test_a_model_that_is_refused_is_the_routes_fault_and_leaves_no_file():
    with pytest.raises(RouteFailure, match="ScaleBy2"):
        built(cases.custom_op())
    assert not Path("engine").exists()


def test_opening_an_engine_imports_nothing_that_builds_one():
    script = (
        "import sys, pathlib\n"
        "from routetune.evaluators.backends.ort.backend import OnnxRuntime\n"
        "OnnxRuntime('cpu').open(pathlib.Path(sys.argv[1]), {'layout': 'on'}, pathlib.Path())\n"
        "print(*sys.modules)"
    )
    command = [sys.executable, "-c", script, built(models.mlp())]
    modules = set(
        subprocess.run(command, capture_output=True, text=True, check=True).stdout.split()
    )
    assert "onnxruntime" in modules
    assert not modules & {"onnx", "onnx_ir", "onnxscript", "routetune.evaluators.model.graph"}
