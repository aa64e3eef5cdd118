"""Runs kernels with no engine around them, on a GPU or on the CPU that plays one."""

from contextlib import ExitStack, closing
from pathlib import Path

import numpy as np
import pytest

from routetune.evaluators.backends.gpu_memory import GpuMemory
from routetune.evaluators.backends.kernel_cache import KernelCache
from routetune.evaluators.backends.resident import DeviceTensor
from routetune.evaluators.backends.steps.device import Gpu
from routetune.evaluators.kernels.base import Place
from routetune.evaluators.kernels.views import FP16, View
from support import host_gpu


@pytest.fixture(params=["host", pytest.param("gpu", marks=pytest.mark.gpu)])
def memory(request, monkeypatch):
    if request.param == "host":
        host_gpu.install(monkeypatch)
    with closing(GpuMemory("cuda:0", KernelCache(Path("cache")))) as made:
        yield made


def uploaded(memory, *arrays):
    tensors = [DeviceTensor(memory.allocate(a.nbytes), a.shape, a.dtype) for a in arrays]
    for tensor, array in zip(tensors, arrays, strict=True):
        memory.write(tensor.address, array)
    return tensors


class Buffers(ExitStack):
    """Gives out memory as a `Lowering` does, but at once."""

    def __init__(self, memory):
        super().__init__()
        self.device = self.enter_context(Gpu("cuda:0", KernelCache(Path("cache"))))
        self.place = Place(int(memory.stream().handle), {})
        self._memory = memory

    def temporary(self, dtype, *shape):
        view = View.dense(str(len(self.place.addresses)), dtype, shape)
        address = self._memory.allocate(view.size * np.dtype(dtype).itemsize)
        self.callback(self._memory.free, address)
        self.place.addresses[view.buffer] = address
        return view

    def constant(self, array, dtype=FP16):
        array = np.ascontiguousarray(array, dtype)
        view = self.temporary(array.dtype.name, *array.shape)
        self._memory.write(self.place.address(view), array)
        return view

    def read(self, view):
        tensor = DeviceTensor(self.place.address(view), view.shape, np.dtype(view.dtype))
        return self._memory.read(tensor)()
