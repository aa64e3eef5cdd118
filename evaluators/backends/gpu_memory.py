"""A GPU's memory, behind one stream."""

import ctypes
import math
import os
from collections.abc import Callable
from functools import partial
from itertools import cycle
from pathlib import Path

import numpy as np
from cuda.bindings import driver as cu

from routetune.evaluators.backends import gpu
from routetune.evaluators.backends.kernel_cache import KernelCache
from routetune.evaluators.backends.resident import Choice, DeviceTensor, Launch, StridedCopy
from routetune.evaluators.backends.steps.device import Gpu
from routetune.evaluators.kernels import nvrtc
from routetune.evaluators.kernels.base import Place
from routetune.evaluators.kernels.choice import on_a_gpu
from routetune.evaluators.kernels.views import View
from routetune.evaluators.model.tensors import Array

_TRANSFERS_AT_ONCE = 3
_COPY = nvrtc.FOLDER / "copy.cu"
_WORDS = {16: "Halves", 4: "unsigned", 1: "char"}
_OF_THE_PROCESS = KernelCache(Path(os.devnull))  # It is never saved.


class _Staging:
    """Pinned host memory, through which a copy does not hold the host up."""

    def __init__(self) -> None:
        self.address = 0
        self._bytes: Array = np.empty(0, np.uint8)
        self._event = gpu.Event()

    def reserve(
        self, shape: tuple[int, ...], dtype: np.dtype[np.generic], size_bytes: int
    ) -> Array:
        """Return an array in it, once its last copy has ended."""
        self.wait()
        if size_bytes > len(self._bytes):
            self._free()
            size = 1 << size_bytes.bit_length()
            self.address = int(gpu.call(cu.cuMemAllocHost, size))
            pinned = (ctypes.c_uint8 * size).from_address(self.address)
            self._bytes = np.ctypeslib.as_array(pinned)
        return self._bytes[:size_bytes].view(dtype).reshape(shape)

    def mark(self, stream: gpu.Stream) -> None:
        self._event.record(stream.handle)

    def wait(self) -> None:
        self._event.wait()

    def close(self) -> None:
        self._free()
        self._event.close()

    def _free(self) -> None:
        if len(self._bytes):
            self._bytes = np.empty(0, np.uint8)
            gpu.call(cu.cuMemFreeHost, self.address)


class GpuMemory:
    """The `Memory` of a GPU. Any thread may use it, one at a time."""

    def __init__(self, device: str, cache: KernelCache | None = None) -> None:
        """It keeps its kernels in an engine's cache, or else compiles them once in a process."""
        self._device = device
        self._gpu = Gpu(device, cache or _OF_THE_PROCESS)
        for word in _WORDS.values():  # A copy may first be asked for within a capture.
            self._gpu.kernel(_COPY, f"copy<{word}>", 0)
        self._stream = gpu.Stream()
        self._stagings = [_Staging() for _ in range(2 * _TRANSFERS_AT_ONCE)]
        self._for_writing = cycle(self._stagings[:_TRANSFERS_AT_ONCE])
        self._for_reading = cycle(self._stagings[_TRANSFERS_AT_ONCE:])

    def stream(self) -> gpu.Stream:
        """Make the device current in this thread, and return its stream."""
        gpu.use(self._device)
        return self._stream

    def reserve(self, size_bytes: int) -> None:
        """Pin what copies of this size need, so that none of them allocates."""
        self.stream()
        for staging in self._stagings:
            staging.reserve((size_bytes,), np.dtype(np.uint8), size_bytes)

    def allocate(self, size_bytes: int) -> int:
        """Return the address of so many zero bytes."""
        stream = self.stream()
        address = int(gpu.call(cu.cuMemAlloc, size_bytes))
        gpu.call(cu.cuMemsetD8Async, address, 0, size_bytes, stream.handle)
        return address

    def free(self, address: int) -> None:
        """Give an allocation back, once the work before has ended."""
        self.stream().wait()
        gpu.call(cu.cuMemFree, address)

    def write(self, address: int, values: Array) -> None:
        """Queue a copy from the host."""
        stream, staging = self.stream(), next(self._for_writing)
        staging.reserve(values.shape, values.dtype, values.nbytes)[...] = values
        gpu.call(cu.cuMemcpyHtoDAsync, address, staging.address, values.nbytes, stream.handle)
        staging.mark(stream)

    def read(self, tensor: DeviceTensor) -> Callable[[], Array]:
        """Queue a copy to the host, and return what waits for it."""
        stream, staging, size_bytes = self.stream(), next(self._for_reading), tensor.size_bytes
        staged = staging.reserve(tensor.shape, tensor.dtype, size_bytes)
        gpu.call(cu.cuMemcpyDtoHAsync, staging.address, tensor.address, size_bytes, stream.handle)
        staging.mark(stream)

        def wait() -> Array:
            gpu.use(self._device)
            staging.wait()
            return staged.copy()

        return wait

    def zero(self, tensor: DeviceTensor) -> None:
        """Queue filling with zeros."""
        gpu.call(cu.cuMemsetD8Async, tensor.address, 0, tensor.size_bytes, self.stream().handle)

    def copy(self, copy: StridedCopy) -> None:
        """Queue a copy within the device."""
        numbers = copy.target, copy.target_stride, copy.source, copy.source_stride, copy.size_bytes
        word_bytes = next(size for size in _WORDS if math.gcd(*numbers) % size == 0)
        if words := copy.size_bytes * copy.count // word_bytes:
            name, place = f"copy<{_WORDS[word_bytes]}>", Place(int(self.stream().handle), {})
            self._gpu.kernel(_COPY, name, words, *map(int, numbers), int(words))(place)

    def chooser(self, choice: Choice) -> Launch:
        """Return what queues the choice of each row's token."""
        tensors, stream = choice._asdict(), self.stream()
        views = (View.dense(name, each.dtype.name, each.shape) for name, each in tensors.items())
        place = Place(int(stream.handle), {name: each.address for name, each in tensors.items()})
        return partial(on_a_gpu(self._gpu, *views), place)

    def close(self) -> None:
        """Free the stream and the pinned memory."""
        self.stream().wait()
        for staging in self._stagings:
            staging.close()
        self._stream.close()
        self._gpu.close()
