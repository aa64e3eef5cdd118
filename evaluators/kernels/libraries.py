"""The packages that kernels need, and which of them are installed."""

from importlib import import_module
from importlib.util import find_spec
from types import ModuleType

from routetune.configs.errors import MachineError
from routetune.evaluators.errors import first_line

INSTALL = "In routetune's folder, run pip install '.[kernels]'"
_PACKAGES = {"cuDNN": "cudnn", "cuBLASLt": "nvmath", "NVRTC": "cuda.core"}


def installed() -> list[str]:
    """By the names in a kernel's `library`. This imports none of them."""
    return [name for name, package in _PACKAGES.items() if find_spec(package)]


def imported(module: str) -> ModuleType:
    """Import a library's bindings, or say how to get them."""
    try:
        return import_module(module)
    except (ImportError, OSError) as error:
        raise MachineError(
            f"This engine's kernels need {module} ({first_line(error)}). {INSTALL}."
        ) from error
