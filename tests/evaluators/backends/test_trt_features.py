import json
from dataclasses import replace
from importlib import metadata
from pathlib import Path
from types import SimpleNamespace

import pytest

from routetune.evaluators.backends import probing
from routetune.evaluators.backends.base import Machine
from routetune.evaluators.backends.catalog import catalog
from routetune.evaluators.backends.trt.backend import TensorRT
from routetune.evaluators.backends.trt.editions import plugin_problem
from routetune.evaluators.errors import ModelError, RouteFailure
from routetune.evaluators.model import plugins
from routetune.evaluators.model.specs import ModelInfo, Profile
from routetune.routes.errors import RouteError
from routetune.routes.expression import parse
from routetune.routes.fixed import with_fixed
from support.knobs import DOCUMENT, MACHINE

FULL, RTX = TensorRT("tensorrt", "cuda:0"), TensorRT("tensorrt-rtx", "cuda:0")


@pytest.mark.parametrize(
    ("version", "offered"),
    [("10.13.3.9", []), ("10.14.1.48", ["attention"]), ("11.0.0.114", ["rms_norm", "attention"])],
)
def test_rewrites_are_offered_only_where_they_parse(version, offered):
    machine = Machine("tensorrt", "cuda:0", version=version)
    profile = Profile({"x": (1,)}, {"x": (1,)}, {"x": (1,)})
    rewrites = {"attention": "", "rms_norm": ""}
    model = ModelInfo((), (), (profile,), None, (), (), 0, 17, None, (), rewrites, (), "", ())
    assert catalog(FULL, machine, model).groups["rewrites"].split() == offered
    assert parse("attention rms_norm", catalog(FULL, machine, model, keep_refused=True)).count == 4
    assert ("rms_norm" in FULL.fusion("full", machine).rewrites) == ("rms_norm" in offered)


def test_an_unreadable_native_knob_costs_only_itself():
    document = json.loads(DOCUMENT)
    odd = {"option": "-odd", "allowed_values": "-odd=[a|...]", "default_value": "a"}
    document["tuner_options"] += [odd, {"option": "-bare"}, None]
    offered = catalog(FULL, replace(MACHINE, native_knobs=json.dumps(document)), None)
    assert sum(name.startswith("-") for name in offered.knobs) == 215
    assert [note.split()[0] for note in offered.notes] == ["-odd", "-bare", "Native"]
    with pytest.raises(RouteError, match="cannot read"):
        parse("-odd=a", offered)


def test_whoever_opens_an_rtx_plan_is_told_how_to_make_the_first_call():
    told = ["first call" in " ".join(each.engine_needs(Path(), {})) for each in (FULL, RTX)]
    assert told == [False, True]


def test_rtx_refuses_what_it_would_take_in_name_only():
    machine = Machine("tensorrt-rtx", "cuda:0", version="1.4.0.76")
    with pytest.raises(RouteError, match="no hardware compatibility"):
        with_fixed(catalog(RTX, machine, None), {"hardware_compatible": "ampere"})


@pytest.mark.parametrize(
    ("version", "takes"), [("1.4.0.76", False), ("1.6.1", False), ("1.7", True)]
)
def test_rtx_takes_plugins_only_from_1_7(version, takes):
    machine = Machine("tensorrt-rtx", "cuda:0", version=version)
    Path("p.so").write_bytes(b"getCreators")
    assert ("has no plugins" not in str(plugin_problem(machine, ("p.so",)))) == takes
    assert plugin_problem(machine, ()) is None


@pytest.mark.filterwarnings("ignore:.*Timing cache operations")
def test_the_real_builder_takes_the_options_and_a_dropped_route_is_noticed(mlp, capfd):
    pytest.importorskip("tensorrt_rtx")
    RTX.build(mlp, {}, [], Path("plain"))
    assert "VERBOSE" not in capfd.readouterr().err
    options = {"layer_info": "detailed", "verbose": "on", "timing_cache": "cache"}
    RTX.build(mlp, options, [], Path("detailed"))
    assert Path("cache").stat().st_size > 0
    assert "VERBOSE" in capfd.readouterr().err
    assert Path("plain").read_bytes() != Path("detailed").read_bytes()
    with pytest.raises(RouteFailure, match="rejected the build route -a=b"):
        RTX.build(mlp, {"-a": "b"}, [], Path("never"))


def test_a_plugin_library_that_tensorrt_refuses_is_noticed(monkeypatch):
    Path("p.so").write_bytes(b"getCreators")
    monkeypatch.setattr("ctypes.CDLL", lambda *arguments: SimpleNamespace(getCreators=None))
    registry = SimpleNamespace(all_creators=[], load_library=lambda path: None)
    with pytest.raises(ModelError, match="took none of its plugins"):
        plugins.add_to_tensorrt(
            SimpleNamespace(get_plugin_registry=lambda: registry), None, ["p.so"]
        )


@pytest.mark.parametrize(
    ("error", "fix"),
    [
        (RouteFailure("CUDA driver version is insufficient"), "pip install '.[rtx-cu12]'"),
        (RuntimeError('Function "cuEventElapsedTime_v2" not found'), "'cuda-bindings<13'"),
    ],
)
def test_a_cuda_12_driver_is_told_the_fix(monkeypatch, error, fix):
    def time(calls):
        raise error

    runner = SimpleNamespace(
        infer_as_timed=lambda x: {"y": -x["x"]}, bind=lambda x: None, time=time
    )
    backend = SimpleNamespace(
        build=lambda *_: None, open=lambda *_: runner, cuda_12_fix=RTX.cuda_12_fix
    )
    monkeypatch.setattr(
        metadata, "distributions", lambda: [SimpleNamespace(name="tensorrt_rtx_cu13")]
    )
    machine = Machine("tensorrt-rtx", "cuda:0", version="1.7", driver="550.54, CUDA 12.4")
    assert fix in probing.try_out(backend, machine).problem
