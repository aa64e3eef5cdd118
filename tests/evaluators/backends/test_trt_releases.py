import re
from pathlib import Path

import pytest

from routetune.evaluators.backends.base import Machine
from routetune.evaluators.backends.trt import building, editions
from routetune.evaluators.backends.trt.backend import TensorRT
from routetune.evaluators.backends.trt.library import Library
from routetune.evaluators.errors import RouteFailure
from routetune.evaluators.model.specs import Profile
from routetune.routes.knobs import Stage
from support import strict_tensorrt
from support.strict_tensorrt import NEWEST, RELEASES

PROFILE = Profile({"x": (1, 4)}, {"x": (2, 4)}, {"x": (8, 4)})
# The classes of what the runner's code calls by these names.
HOLDERS = {
    r"(?:self\.context|\bhandle)": "IExecutionContext",
    r"(?:\.|= )engine": "ICudaEngine",
    r"\._runtime": "Runtime",
}
ONLY_ON_RTX = {"create_runtime_config"}
ONLY_WITH_KERNELS = {"set_device_memory", "device_memory_size_v2"}


def build(trt, options):
    return bytes(
        building.build(Library(trt), Path("m.onnx"), options, [PROFILE], for_this_gpu=True)
    )


@pytest.mark.parametrize("release", RELEASES)
def test_every_builder_value_on_offer_uses_names_that_the_release_has(release):
    trt = strict_tensorrt.module(release)
    if "all_build_routes" in strict_tensorrt.names(release, "IBuilderConfig"):
        trt.IBuilderConfig.all_build_routes = ""
    machine = Library(trt).describe(Machine("tensorrt", "cuda:0"))
    offered = TensorRT("tensorrt", "cuda:0").knobs(machine)
    for knob in (each for each in offered.knobs.values() if each.stage is Stage.BUILD):
        for value in set(knob.values or ["2"]) - {knob.default}:
            if f"{knob.name}={value}" not in offered.refusals:
                assert build(trt, {knob.name: value}) == b"plan"
    trt.made["IOptimizationProfile"].set_shape.assert_called_with("x", (1, 4), (2, 4), (8, 4))


@pytest.mark.parametrize("release", RELEASES)
def test_static_cache_is_refused_where_the_bindings_have_no_cache_update(release):
    trt = strict_tensorrt.module(release)
    if "all_build_routes" in strict_tensorrt.names(release, "IBuilderConfig"):
        trt.IBuilderConfig.all_build_routes = ""
    machine = Library(trt).describe(Machine("tensorrt", "cuda:0"))
    refusals = TensorRT("tensorrt", "cuda:0").knobs(machine).refusals
    assert ("10.15" in refusals.get("static_cache", "")) == (release == "10.0.1")


def test_a_plan_for_other_releases_and_gpus():
    trt = strict_tensorrt.module(NEWEST)
    build(trt, {"version_compatible": "without_runtime", "hardware_compatible": "ampere"})
    config = trt.IBuilderConfig
    flags = [call.args[0].name for call in config.set_flag.call_args_list]
    assert flags == ["VERSION_COMPATIBLE", "EXCLUDE_LEAN_RUNTIME", "TF32"]
    assert config.hardware_compatibility_level.name == "AMPERE_PLUS"


@pytest.mark.parametrize("release", RELEASES)
def test_a_timing_cache_is_added_to_and_one_of_another_gpu_is_kept(release):
    trt = strict_tensorrt.module(release)
    cache = Path("cache")
    cache.write_bytes(b"earlier")
    trt.IBuilderConfig.set_timing_cache.return_value = False
    with pytest.raises(RouteFailure, match="this release and GPU"):
        build(trt, {"timing_cache": "cache"})
    trt.IBuilderConfig.set_timing_cache.return_value = True
    build(trt, {"timing_cache": "cache"})
    trt.IBuilderConfig.create_timing_cache.assert_called_with(b"earlier")
    assert cache.read_bytes() == b"later"


@pytest.mark.parametrize("release", RELEASES)
@pytest.mark.parametrize(("holder", "kind"), HOLDERS.items())
def test_the_runner_calls_only_what_the_release_has(release, holder, kind):
    source = "".join(file.read_text() for file in Path(building.__file__).parent.glob("*.py"))
    used = set(re.findall(holder + r"\.(\w+)", source)) - ONLY_ON_RTX
    machine = Machine("tensorrt", "cuda:0", version=release)
    used -= ONLY_WITH_KERNELS if "kernels" in editions.lacked(machine) else set()
    assert used
    assert used - set(strict_tensorrt.names(release, kind)) == set()


def test_a_cache_of_the_work_folders_that_is_refused_is_begun_again():
    trt = strict_tensorrt.module(NEWEST)
    Path("cache").write_bytes(b"damaged")
    trt.IBuilderConfig.set_timing_cache.return_value = False
    assert build(trt, {"own_timing_cache": "cache"}) == b"plan"
    assert list(Path().iterdir()) == []
    trt.IBuilderConfig.set_timing_cache.return_value = True
    build(trt, {"own_timing_cache": "cache"})
    assert [path.read_bytes() for path in Path().iterdir()] == [b"later"]


def test_a_name_is_not_taken_for_a_wildcard():
    trt = strict_tensorrt.module(NEWEST)
    trt.made["INetworkDefinition"].get_input.return_value.name = "x[0]"
    profile = Profile(*({"x[0]": (n, 4)} for n in (1, 2, 8)))
    building.build(Library(trt), Path("m.onnx"), {}, [profile])
    trt.made["IOptimizationProfile"].set_shape.assert_called_once_with(
        "x[0]", (1, 4), (2, 4), (8, 4)
    )
