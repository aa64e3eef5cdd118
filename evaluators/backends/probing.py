"""Finds out whether a back end really runs here, by running a tiny model on it."""

import ctypes
import os
import platform
import re
import sys
import tempfile
from dataclasses import replace
from pathlib import Path

from routetune.evaluators.backends.base import Backend, Machine
from routetune.evaluators.errors import RouteFailure
from routetune.evaluators.model.specs import Profile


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
    """Run a tiny model, since a runtime can import, list the GPU, and still refuse it."""
    if machine.problem:
        return machine
    import numpy as np
    import onnx.parser

    model = onnx.parser.parse_model(
        '<ir_version: 8, opset_import: ["": 17]> probe (float[4] x) => (float[4] y) {y = Neg(x)}'
    )
    inputs, shapes = {"x": np.arange(4, dtype=np.float32)}, {"x": (4,)}
    try:
        with tempfile.TemporaryDirectory() as name:
            folder = Path(name)
            onnx.save(model, folder / "probe.onnx")
            backend.build(
                folder / "probe.onnx", {}, [Profile(shapes, shapes, shapes)], folder / "engine"
            )
            runner = backend.open(folder / "engine", {}, folder / "cache")
            right = np.array_equal(runner.run(inputs)["y"], -inputs["x"])
            runner.close()
        if not right:
            raise RouteFailure("a test model gave the wrong answer")
    except RouteFailure as failure:
        return replace(
            machine,
            problem=f"{machine.backend} {machine.version} refuses {machine.hardware}: {failure}. "
            "Install a release that supports it, or choose another --backend",
        )
    return machine


def _processor() -> str:
    info = Path("/proc/cpuinfo")
    named = re.search(r"model name\s*: (.+)", info.read_text()) if info.exists() else None
    return named[1] if named else platform.machine()
