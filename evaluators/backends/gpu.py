"""The CUDA driver: memory, streams, events and graphs. Only workers import this."""

import ctypes
import math
import uuid
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache
from typing import Any

import numpy as np
import pynvml
from cuda.bindings import driver as cu

from routetune.evaluators.backends.base import Machine
from routetune.evaluators.backends.resident import DeviceTensor
from routetune.evaluators.backends.results import Timing
from routetune.evaluators.errors import RouteFailure
from routetune.evaluators.model.tensors import Array

# Finer than any event can resolve. It keeps a call with no kernels from taking no time.
_SHORTEST_MS = 1e-4


def call(function: Callable[..., Any], *arguments: object) -> Any:
    """Call a driver function, and return its results or raise RouteFailure."""
    status, *results = function(*arguments)
    if status != cu.CUresult.CUDA_SUCCESS:
        raise RouteFailure(f"{function.__name__} failed with {status.name}")
    return results[0] if len(results) == 1 else results


def use(device: str) -> Any:
    """Make the device's primary context current in this thread. Both runtimes then share it."""
    handle, context = _context(device)
    call(cu.cuCtxSetCurrent, context)
    return handle


@cache
def _context(device: str) -> tuple[Any, Any]:
    call(cu.cuInit, 0)
    handle = call(cu.cuDeviceGet, int(device.partition(":")[2]))
    return handle, call(cu.cuDevicePrimaryCtxRetain, handle)


def _driver_release() -> str:
    try:
        pynvml.nvmlInit()
        return f"{pynvml.nvmlSystemGetDriverVersion()}, "
    except pynvml.NVMLError:
        return ""


def compute_capability(handle: Any) -> int:
    """As one number: 90 for 9.0."""
    names = cu.CUdevice_attribute
    major = call(
        cu.cuDeviceGetAttribute, names.CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, handle
    )
    minor = call(
        cu.cuDeviceGetAttribute, names.CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR, handle
    )
    return int(10 * major + minor)


def multiprocessors(handle: Any) -> int:
    count = cu.CUdevice_attribute.CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT
    return int(call(cu.cuDeviceGetAttribute, count, handle))


def name_of(handle: Any) -> str:
    return str(call(cu.cuDeviceGetName, 128, handle).partition(b"\0")[0].decode())


def describe(machine: Machine) -> Machine:
    """The machine with its GPU's facts filled in, or with why it cannot be opened."""
    try:
        handle = use(machine.device)
    except RouteFailure as failure:
        return replace(
            machine,
            problem=f"CUDA cannot open {machine.device} ({failure}). Check `nvidia-smi` and "
            "CUDA_VISIBLE_DEVICES",
        )
    version = call(cu.cuDriverGetVersion)
    return replace(
        machine,
        hardware=name_of(handle),
        driver=f"{_driver_release()}CUDA {version // 1000}.{version % 1000 // 10}",
        compute_capability=compute_capability(handle),
        gpu_uuid=f"GPU-{uuid.UUID(bytes=bytes(call(cu.cuDeviceGetUuid, handle).bytes))}",
        free_device_bytes=call(cu.cuMemGetInfo)[0],
    )


def used_bytes(device: str) -> int:
    """The device memory that all processes together hold."""
    use(device)
    free, total = call(cu.cuMemGetInfo)
    return int(total - free)


def free_bytes(device: str) -> int:
    use(device)
    return int(call(cu.cuMemGetInfo)[0])


class Buffer:
    """An array in device memory."""

    def __init__(self, shape: Sequence[int], dtype: Any) -> None:
        self.shape, self.dtype = tuple(shape), np.dtype(dtype)
        self.size_bytes = math.prod(shape) * self.dtype.itemsize
        self.address = int(call(cu.cuMemAlloc, max(1, self.size_bytes)))
        self._room_bytes = self.size_bytes

    def resize(self, shape: tuple[int, ...]) -> None:
        """It keeps its memory for any shape that fits."""
        size_bytes = math.prod(shape) * self.dtype.itemsize
        if size_bytes > self._room_bytes:
            # With room to spare, a cache that grows by a token seldom has to move.
            room_bytes = max(size_bytes, self._room_bytes * 3 // 2)
            address = int(call(cu.cuMemAlloc, room_bytes))
            self.free()
            self.address = address
            self._room_bytes = room_bytes
        self.shape = shape
        self.size_bytes = size_bytes

    def upload(self, value: Array, stream: "Stream") -> None:
        if self.size_bytes:
            upload(self.address, value, stream)

    def poison(self, stream: "Stream") -> None:
        """Fill with NaN, so that an output which the engine does not write fails the gate."""
        if self.size_bytes:
            call(cu.cuMemsetD8Async, self.address, 0xFF, self.size_bytes, stream.handle)

    def free(self) -> None:
        call(cu.cuMemFree, self.address)


class Pinned:
    """Host memory that the GPU can read and write while the host goes on."""

    def __init__(self) -> None:
        self.address = 0
        self.bytes: Array = np.empty(0, np.uint8)

    def reserve(self, size_bytes: int) -> None:
        """Make it at least so large. If it has to grow, what it held is lost."""
        if size_bytes > len(self.bytes):
            room_bytes = max(size_bytes, 2 * len(self.bytes))
            self.free()
            self.address = int(call(cu.cuMemAllocHost, room_bytes))
            memory = (ctypes.c_uint8 * room_bytes).from_address(self.address)
            self.bytes = np.ctypeslib.as_array(memory)

    def free(self) -> None:
        if len(self.bytes):
            self.bytes = np.empty(0, np.uint8)
            call(cu.cuMemFreeHost, self.address)


def is_pinned(content: Array) -> bool:
    """Whether some library has pinned the memory of this contiguous array."""
    kind, first = cu.CUpointer_attribute.CU_POINTER_ATTRIBUTE_MEMORY_TYPE, content.ctypes.data
    statuses = (cu.cuPointerGetAttribute(kind, at)[0] for at in (first, first + content.nbytes - 1))
    return all(status == cu.CUresult.CUDA_SUCCESS for status in statuses)


def upload(address: int, value: Array, stream: "Stream") -> None:
    """Copy from the host, and wait for that."""
    host = np.ascontiguousarray(value)
    call(cu.cuMemcpyHtoDAsync, address, host.ctypes.data, host.nbytes, stream.handle)
    stream.wait()


def download(tensor: Buffer | DeviceTensor) -> Array:
    """A copy in the host's memory."""
    host = np.empty(tensor.shape, tensor.dtype)
    if host.size:
        call(cu.cuMemcpyDtoH, host.ctypes.data, tensor.address, host.nbytes)
    return host


class Graph:
    """Work that was recorded on a stream."""

    def __init__(self, handle: Any, stream: Any) -> None:
        self._handle, self._stream = handle, stream

    def replay(self) -> None:
        call(cu.cuGraphLaunch, self._handle, self._stream)

    def close(self) -> None:
        call(cu.cuGraphExecDestroy, self._handle)


class Stream:
    """A CUDA stream, and the one graph that was last captured on it."""

    def __init__(self) -> None:
        self.handle = call(cu.cuStreamCreate, cu.CUstream_flags.CU_STREAM_NON_BLOCKING)
        self._graph: Graph | None = None

    def wait(self) -> None:
        call(cu.cuStreamSynchronize, self.handle)

    def copy(self, target: int, source: DeviceTensor) -> None:
        """Queue a copy. Either side may be pinned memory."""
        if size_bytes := source.size_bytes:
            call(cu.cuMemcpyAsync, target, source.address, size_bytes, self.handle)

    def record(self, enqueue: Callable[[], None]) -> Graph | None:
        """Return the work as a CUDA graph, for the caller to close. None if it cannot be one."""
        mode = cu.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_THREAD_LOCAL
        call(cu.cuStreamBeginCapture, self.handle, mode)
        try:
            enqueue()
            enqueued = True
        except RouteFailure:
            enqueued = False
        finally:
            status, graph = cu.cuStreamEndCapture(self.handle)
        if status != cu.CUresult.CUDA_SUCCESS:
            return None
        recorded = Graph(call(cu.cuGraphInstantiate, graph, 0), self.handle) if enqueued else None
        call(cu.cuGraphDestroy, graph)
        return recorded

    def capture(self, enqueue: Callable[[], None]) -> Callable[[], None] | None:
        """Record the work in place of the last, and return what replays it. None as `record`."""
        self._drop_graph()
        self._graph = self.record(enqueue)
        return self._graph.replay if self._graph else None

    def close(self) -> None:
        self._drop_graph()
        call(cu.cuStreamDestroy, self.handle)

    def _drop_graph(self) -> None:
        if self._graph:
            self._graph.close()
            self._graph = None


class Event:
    """A point in a stream's work, which the host or another stream can wait for."""

    def __init__(self) -> None:
        self._handle = call(cu.cuEventCreate, cu.CUevent_flags.CU_EVENT_DISABLE_TIMING)

    def record(self, stream: int) -> None:
        call(cu.cuEventRecord, self._handle, stream)

    def wait(self) -> None:
        call(cu.cuEventSynchronize, self._handle)

    def hold_back(self, stream: int) -> None:
        call(cu.cuStreamWaitEvent, stream, self._handle, 0)

    def close(self) -> None:
        call(cu.cuEventDestroy, self._handle)


def time_calls(streams: Sequence[tuple[Stream, Callable[[], None]]], calls: int) -> Timing:
    """Deal calls out to the streams in turn, each between a pair of events."""
    count = math.ceil(calls / len(streams)) * len(streams)
    events = [(call(cu.cuEventCreate, 0), call(cu.cuEventCreate, 0)) for _ in range(count)]
    for index, (start, end) in enumerate(events):
        stream, enqueue = streams[index % len(streams)]
        call(cu.cuEventRecord, start, stream.handle)
        enqueue()
        call(cu.cuEventRecord, end, stream.handle)
    for stream, _ in streams:
        stream.wait()
    latencies = [_between_ms(start, end) for start, end in events]
    elapsed_ms = max(_between_ms(events[0][0], end) for _, end in events[-len(streams) :])
    for pair in events:
        for event in pair:
            call(cu.cuEventDestroy, event)
    return Timing(latencies, elapsed_ms)


def _between_ms(start: Any, end: Any) -> float:
    return max(_SHORTEST_MS, float(call(cu.cuEventElapsedTime, start, end)))
