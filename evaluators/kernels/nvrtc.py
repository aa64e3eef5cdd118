"""Compiles CUDA C++ with NVRTC, which needs no GPU and no toolkit."""

import ctypes
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from routetune.configs.errors import MachineError
from routetune.evaluators.errors import first_line

FOLDER = Path(__file__).parent


class Compiled(NamedTuple):
    """Machine code for one kind of GPU."""

    cubin: bytes
    symbols: dict[str, bytes]
    """By the kernels' names in C++, such as `copy<uint4>`."""


def load() -> None:
    """NVRTC does not look beside itself, and ONNX Runtime's `preload_dlls` loads it alone."""
    from cuda.pathfinder import load_nvidia_dynamic_lib

    library = Path(load_nvidia_dynamic_lib("nvrtc").abs_path)
    for builtins in library.parent.glob("libnvrtc-builtins.so.*"):
        ctypes.CDLL(str(builtins))


def compiled(source: Path, kernels: Sequence[str], compute_capability: int) -> Compiled:
    """Compile these kernels of a file. Unlike PTX, a cubin loads in a driver older than NVRTC."""
    try:
        from cuda.core import Program, ProgramOptions

        load()
        arch = f"sm_{compute_capability}"
        options = ProgramOptions(name=source.name, arch=arch, std="c++17", include_path=str(FOLDER))
        program = Program(source.read_text(), "c++", options)
        code = program.compile("cubin", name_expressions=tuple(kernels))
    except Exception as error:  # A missing package, library or architecture: they share no class.
        raise MachineError(
            f"NVRTC could not compile {source.name} for this GPU ({first_line(error)}). In "
            "routetune's folder, run pip install -U '.[cu13]', or '.[cu12]' with a driver before "
            "580."
        ) from error
    return Compiled(bytes(code.code), {name: code.symbol_mapping[name] for name in kernels})
