"""Loads and launches the CUDA kernels of generation, whose source is in `kernels/`."""

import ctypes
import math
from functools import cache

from cuda.bindings import driver as cu

from routetune.evaluators.backends import gpu
from routetune.evaluators.backends.resident import DeviceTensor, StridedCopy
from routetune.evaluators.kernels import nvrtc

_COPY_THREADS = 256
_MOST_BLOCKS = 65535  # Along a grid's second axis.
_ROW_THREADS = 1024  # THREADS in sampling.cu.
_WORDS = {16: "uint4", 4: "unsigned", 1: "char"}
_LOGITS = {"float16": "Half", "float32": "float", "float64": "double"}
SOURCES = {
    "copy.cu": [f"copy<{word}>" for word in _WORDS.values()],
    "sampling.cu": [f"{name}<{kind}>" for name in ("argmax", "draw") for kind in _LOGITS.values()],
}


class Kernels:
    """The kernels, loaded on one GPU. Each method queues one on the stream."""

    def __init__(self, device: str) -> None:
        self._functions = {}
        capability = gpu.compute_capability(gpu.use(device))
        for file, names in SOURCES.items():
            cubin, symbols = nvrtc.compiled(nvrtc.FOLDER / file, names, capability)
            module = gpu.call(cu.cuModuleLoadData, cubin)
            for name, symbol in symbols.items():
                self._functions[name] = gpu.call(cu.cuModuleGetFunction, module, symbol)

    def copy(self, stream: gpu.Stream, plan: StridedCopy) -> None:
        """Make a strided copy, in the widest words that its addresses allow."""
        if not plan.size_bytes * plan.count:
            return
        numbers = plan.target, plan.target_stride, plan.source, plan.source_stride, plan.size_bytes
        word_bytes = next(size for size in _WORDS if math.gcd(*numbers) % size == 0)
        grid = (
            plan.count,
            min(_MOST_BLOCKS, math.ceil(plan.size_bytes / word_bytes / _COPY_THREADS)),
        )
        self._launch(f"copy<{_WORDS[word_bytes]}>", stream, grid, _COPY_THREADS, numbers)

    def choose(
        self, name: str, stream: gpu.Stream, logits: DeviceTensor, *others: DeviceTensor
    ) -> None:
        """Run a kernel of sampling.cu on each row. The last of the other tensors is the ids."""
        addresses = (each.address for each in others)
        numbers = logits.address, logits.shape[-1], *addresses, others[-1].dtype.itemsize
        kernel = f"{name}<{_LOGITS[logits.dtype.name]}>"
        self._launch(kernel, stream, (logits.shape[0], 1), _ROW_THREADS, numbers)

    def _launch(
        self,
        name: str,
        stream: gpu.Stream,
        grid: tuple[int, int],
        threads: int,
        numbers: tuple[int, ...],
    ) -> None:
        """Every parameter of these kernels is 64 bits wide."""
        parameters = tuple(map(int, numbers)), (ctypes.c_ulonglong,) * len(numbers)
        sizes = *grid, 1, threads, 1, 1
        gpu.call(cu.cuLaunchKernel, self._functions[name], *sizes, 0, stream.handle, parameters, 0)


@cache
def load(device: str) -> Kernels:
    """Compile and load the kernels, once. Call this before a capture begins."""
    return Kernels(device)
