"""The CUDA driver's calls, on the host's memory. A stream runs its work at once, or records it."""

import ctypes
import itertools
import math
import threading
import time
from functools import partial, wraps
from types import SimpleNamespace

import numpy as np
from cuda.bindings import driver as cu

from routetune.evaluators.backends import gpu

_ALIGNMENT = 256


class Driver:
    def __init__(self):
        self.allocations = {}
        self.replays = 0
        self._recording, self._recorders = {}, set()
        self._streams = itertools.count(1)

    def install(self, monkeypatch):
        monkeypatch.setattr(gpu, "use", lambda device: 0)
        monkeypatch.setattr(gpu, "compute_capability", lambda handle: 90)
        monkeypatch.setattr(gpu, "multiprocessors", lambda handle: 132)
        monkeypatch.setattr(gpu, "name_of", lambda handle: "a CPU")
        monkeypatch.setattr(gpu, "is_pinned", self.holds)
        idle = "cuStreamDestroy cuEventDestroy cuEventSynchronize cuGraphDestroy cuModuleUnload"
        for name in (*idle.split(), "cuGraphExecDestroy", "cuStreamWaitEvent"):
            monkeypatch.setattr(cu, name, _succeeding(lambda *arguments: None))
        for name in (name for name in dir(self) if name.startswith("cu")):
            monkeypatch.setattr(cu, name, _succeeding(getattr(self, name)))

    def holds(self, array):
        return any(np.may_share_memory(array, each) for each in list(self.allocations.values()))

    def queue(self, stream, work):
        if stream in self._recording:
            self._recording[stream].append(work)
        else:
            work()

    def array(self, address, dtype, shape, strides=None):
        """A view of the device's memory, which must lie within one allocation."""
        size = np.dtype(dtype).itemsize
        strides = strides or [math.prod(shape[axis + 1 :]) for axis in range(len(shape))]
        start = max(each for each in list(self.allocations) if each <= address)
        return np.ndarray(
            shape, dtype, self.allocations[start], address - start, [size * s for s in strides]
        )

    def cuMemAlloc(self, size):
        assert threading.get_ident() not in self._recorders
        memory = np.full(size + _ALIGNMENT, 0xFF, np.uint8)
        memory = memory[-memory.ctypes.data % _ALIGNMENT :][:size]
        self.allocations[memory.ctypes.data] = memory
        return memory.ctypes.data

    def cuMemFree(self, address):
        del self.allocations[address]

    cuMemAllocHost, cuMemFreeHost = cuMemAlloc, cuMemFree

    def cuMemcpyAsync(self, target, source, size, stream):
        self.array(target, np.uint8, [size])[:] = self.array(source, np.uint8, [size])

    cuMemcpyDtoHAsync = cuMemcpyAsync

    def cuMemcpyHtoDAsync(self, target, source, size, stream):
        ctypes.memmove(self.array(target, np.uint8, [size]).ctypes.data, source, size)

    def cuMemcpyDtoH(self, target, source, size):
        ctypes.memmove(target, source, size)

    def cuMemsetD8Async(self, target, byte, size, stream):
        self.array(target, np.uint8, [size])[:] = byte

    def cuStreamCreate(self, flags):
        return next(self._streams)

    def cuStreamSynchronize(self, stream):
        assert stream not in self._recording

    def cuStreamBeginCapture(self, stream, mode):
        self._recording[stream] = []
        self._recorders.add(threading.get_ident())

    def cuStreamEndCapture(self, stream):
        self._recorders.remove(threading.get_ident())
        return self._recording.pop(stream)

    def cuGraphInstantiate(self, graph, flags):
        return graph

    def cuGraphLaunch(self, graph, stream):
        self.replays += 1
        for work in graph:
            work()

    def cuEventCreate(self, flags):
        return SimpleNamespace()

    def cuEventRecord(self, event, stream):
        event.ms = 1000 * time.perf_counter()

    def cuEventElapsedTime(self, start, end):
        return end.ms - start.ms

    def cuModuleLoadData(self, cubin):
        return ctypes.CDLL(cubin.decode())

    def cuModuleGetFunction(self, module, symbol):
        return module[symbol.decode()]

    def cuLaunchKernelEx(self, config, function, parameters, extra):
        held = [kind(value) for value, kind in zip(*parameters, strict=True)]
        launch = partial(_launch, function, config.gridDimX, config.blockDimX, held)
        self.queue(int(config.hStream), launch)


def _launch(function, blocks, threads, held):
    pointers = (ctypes.c_void_p * len(held))(*map(ctypes.addressof, held))
    sizes = bytes(map(ctypes.sizeof, held))
    assert function(blocks, threads, pointers, sizes), "the kernel takes other parameters"


def _succeeding(function):
    return wraps(function)(lambda *arguments: (cu.CUresult.CUDA_SUCCESS, function(*arguments)))
