"""The packages that kernels need, and which of them are installed."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from importlib.util import find_spec
from types import ModuleType

from routetune.configs.errors import MachineError
from routetune.evaluators.errors import first_line
from routetune.evaluators.kernels import nvrtc

INSTALL = "In routetune's folder, run pip install '.[kernels]'"
_PACKAGES = {"cuDNN": "cudnn", "cuBLASLt": "nvmath", "NVRTC": "cuda.core"}


def installed() -> list[str]:
    """By the names in a kernel's `library`. This imports none of them."""
    return [name for name, package in _PACKAGES.items() if find_spec(package)]


def imported(module: str) -> ModuleType:
    """Import a library's bindings, or say how to get them."""
    with _or_advice(module):
        return import_module(module)


def cudnn() -> ModuleType:
    """cuDNN's front end, which counts on PyTorch to have loaded CUDA's libraries from their wheels.

    It also imports PyTorch if it can, which takes seconds, for a wrapper that we do not use.
    """
    with _or_advice("cudnn"):
        from cuda.pathfinder import load_nvidia_dynamic_lib

        for name in ("cudart", "cublasLt", "cudnn"):
            load_nvidia_dynamic_lib(name)
        nvrtc.load()
        if "torch" in sys.modules:
            return import_module("cudnn")
        sys.modules["torch"] = None  # type: ignore[assignment]
        try:
            return import_module("cudnn")
        finally:
            del sys.modules["torch"]


@contextmanager
def _or_advice(module: str) -> Iterator[None]:
    try:
        yield
    except (ImportError, OSError, RuntimeError) as error:
        raise MachineError(
            f"This engine's kernels need {module} ({first_line(error)}). {INSTALL}."
        ) from error
