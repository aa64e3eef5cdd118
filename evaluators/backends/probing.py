"""Finds out whether a back end really runs here, by running a tiny model on it."""

import ctypes
import os
import platform
import re
import sys
import tempfile
from dataclasses import replace
from importlib import metadata
from pathlib import Path

from routetune.evaluators.backends.base import Backend, Machine
from routetune.evaluators.errors import RouteFailure
from routetune.evaluators.model.specs import Profile

# How cuda-bindings says that the driver lacks a function.
_MISSING_DRIVER_FUNCTION = re.compile(r'Function "cu\w+" not found')


def usable_cores() -> int:
    """How many cores this process may run on."""
    return len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1


def has_driver() -> bool:
    """Whether NVIDIA's driver is installed. Loading its library does not start CUDA."""
    try:
        ctypes.CDLL("libcuda.so.1")
    except OSError:
        return False
    return True


def describe_device(machine: Machine) -> Machine:
    """Fill in the hardware and the driver, or the problem that there is none."""
    machine = replace(machine, cores=usable_cores())
    if machine.device == "cpu":
        return replace(machine, hardware=f"{_processor()}, {usable_cores()} cores")
    if not has_driver():
        return replace(
            machine, problem="no NVIDIA GPU driver was found. Install one, or use --device cpu"
        )
    from routetune.evaluators.backends import gpu

    return gpu.describe(machine)


def try_out(backend: Backend, machine: Machine) -> Machine:
    """Run and time a tiny model, since a runtime can import, list the GPU, and still refuse it."""
    fix = backend.cuda_12_fix() if "CUDA 12." in machine.driver else None
    if machine.problem:
        if fix and machine.version is None:
            return replace(machine, problem=f"no {machine.backend} for CUDA 12 is installed. {fix}")
        return machine
    try:
        _run_and_time(backend)
    except RouteFailure as failure:
        problem = f"{machine.backend} {machine.version} refuses {machine.hardware}: {failure}. "
        problem += "Install a release that supports it, or choose another --backend"
        if fix:
            problem = (
                f"{machine.backend} {machine.version} is built for CUDA 13, and the driver "
                f"({machine.driver}) is older. {fix}"
            )
        return replace(machine, problem=problem)
    except RuntimeError as error:
        if not _MISSING_DRIVER_FUNCTION.search(str(error)):
            raise
        return replace(
            machine,
            problem=f"the driver ({machine.driver}) is too old for the installed cuda-bindings "
            f"({error}). Update the driver, or run pip install 'cuda-bindings<13'",
        )
    return machine


def installed_wheels() -> set[str]:
    """Their names, in lower case and with dashes."""
    return {str(each.name).lower().replace("_", "-") for each in metadata.distributions()}


def _run_and_time(backend: Backend) -> None:
    import numpy as np
    import onnx.parser

    model = onnx.parser.parse_model(
        '<ir_version: 8, opset_import: ["": 17]> probe (float[4] x) => (float[4] y) {y = Neg(x)}'
    )
    inputs, shapes = {"x": np.arange(4, dtype=np.float32)}, {"x": (4,)}
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        onnx.save(model, folder / "probe.onnx")
        profile = Profile(shapes, shapes, shapes)
        backend.build(folder / "probe.onnx", {}, [profile], folder / "engine")
        runner = backend.open(folder / "engine", {}, folder / "cache")
        if not np.array_equal(runner.infer_as_timed(inputs)["y"], -inputs["x"]):
            raise RouteFailure("a test model gave the wrong answer")
        runner.bind(inputs)
        runner.time(1)
        runner.close()


def _processor() -> str:
    info = Path("/proc/cpuinfo")
    named = re.search(r"model name\s*: (.+)", info.read_text()) if info.exists() else None
    return named[1] if named else platform.machine()
