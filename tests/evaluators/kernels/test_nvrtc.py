"""NVRTC needs no GPU. What the kernels compute is tested beside this, and in test_gpu_memory.py."""

import subprocess
import sys

import pytest

from routetune import MachineError
from routetune.evaluators.kernels import nvrtc

OLDEST, NEWEST = 75, 120
SOURCES = {
    "append.cu": ["append<64, 2, 3, true, true>"],
    "attend.cu": ["attend<32, 2, 3, true, true, true>"],
    "join.cu": ["join<64, 4>"],
    "token_rows.cu": ["token_rows"],
    "copy.cu": ["copy<Halves>"],
    "complete.cu": ["complete<12, 8, 4, Fp8s>"],
    "depthwise.cu": ["depthwise<Axis<3, 2, 1, 2>, Axis<3, 2, 1, 4>, 4, silu, hard_swish>"],
    "excite.cu": ["squeeze", "narrow<relu>", "excite<sigmoid>"],
    "finish.cu": ["finish<gelu, true>"],
    "gate.cu": ["gated<silu, Fp8s>"],
    "lengths.cu": ["find_lengths"],
    "norm.cu": ["add_norm<264, 32, true, true, Int8s>", "add_norm<4096, 32, false, false, Fp8s>"],
    "pointwise.cu": [
        "pointwise<Joined<Strided<Read<0, Half>, 2, Run<6, 1>>, 6, Number<0u>, 2>, 8, float, Half>",
        "pointwise<Activated<silu, Binary<Div, Read<0, float>, Number<1u>>>, 1, Half, float>",
    ],
    "product.cu": ["product<4, 96, 32, true, true, silu, float, 2, 1, 4, 1, 2>"],
    "quantize.cu": ["quantize<Fp8s>"],
    "rescale.cu": ["rescale<tanh_gelu, Int8s>"],
    "resize.cu": ["resize<relu>"],
    "step.cu": ["take_step<160, true>"],
    "group_norm.cu": ["describe_runs", "describe_groups", "normalize<silu>"],
    "rotary.cu": ["rotate"],
    "rows.cu": ["look_up", "sum_rows", "find_offsets"],
    "choice.cu": ["score<unsigned short, 8>", "choose<int, 8>"],
    "unpack.cu": ["unpack<8>"],
}


@pytest.mark.parametrize("capability", [OLDEST, NEWEST])
@pytest.mark.parametrize("source", sorted(nvrtc.FOLDER.rglob("*.cu")), ids=lambda path: path.name)
def test_every_source_compiles_with_the_kernels_that_are_launched(source, capability):
    cubin, symbols = nvrtc.compiled(source, SOURCES[source.name], capability)
    assert all(b".text." + symbols[name] in cubin for name in SOURCES[source.name])


def test_a_cpu_s_runtime_imports_nothing_of_cuda():
    modules = "routetune.runtime.engine, routetune.evaluators.backends.ort.cpu_runner"
    command = [sys.executable, "-c", f"import sys, {modules}; print(*sys.modules)"]
    loaded = set(subprocess.check_output(command, text=True).split())
    assert "routetune.evaluators.backends.host_memory" in loaded
    assert not loaded & {"cuda.core", "cuda.bindings", nvrtc.__name__}


def test_kernels_compile_after_onnx_runtime_has_loaded_cuda_s_libraries():
    code = (
        f"import onnxruntime; onnxruntime.preload_dlls(); import {nvrtc.__name__} as nvrtc; "
        "print(len(nvrtc.compiled(nvrtc.FOLDER / 'copy.cu', [], 90).cubin))"
    )
    assert int(subprocess.check_output([sys.executable, "-c", code]).split()[-1]) > 0


def test_a_missing_package_is_named_with_the_fix(monkeypatch):
    monkeypatch.setitem(sys.modules, "cuda.core", None)
    with pytest.raises(MachineError, match=r"cuda\.core.*pip install -U '\.\[cu13\]'"):
        nvrtc.compiled(nvrtc.FOLDER / "copy.cu", [], NEWEST)


def test_a_gpu_that_nvrtc_does_not_know_is_named():
    with pytest.raises(MachineError, match="NVRTC could not compile copy.cu for this GPU"):
        nvrtc.compiled(nvrtc.FOLDER / "copy.cu", [], 350)
