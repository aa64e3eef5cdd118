"""One TensorRT execution context, with its own stream and buffers."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from cuda.bindings import driver as cu

from routetune.evaluators.backends import gpu
from routetune.evaluators.backends.resident import DeviceTensor
from routetune.evaluators.backends.trt.loaded_plan import Loaded
from routetune.evaluators.model.tensors import Array, Tensors

Inputs = Mapping[str, Array | DeviceTensor]


class StreamContext:
    """An execution context that holds one set of inputs, and the outputs of the last call."""

    def __init__(self, plan: Loaded) -> None:
        self.context = plan.new_context()
        self.stream = gpu.Stream()
        self.launch: Callable[[], None] = self.enqueue
        self.has_graph = False
        self.late: dict[str, Any] = {}
        """Allocators for outputs whose shapes only the run can tell."""
        self._plan = plan
        self._buffers: dict[str, gpu.Buffer] = {}
        self._on_host: Tensors = {}
        self._profile = 0
        self._layout: object = None

    def bind(self, inputs: Inputs, profile: int) -> bool:
        """Copy the inputs in, from the host or the device. Return whether their shapes are new."""
        plan = self._plan
        given = {name: inputs[name] for name in plan.inputs}
        layout = [
            np.asarray(v).tolist() if n in plan.on_host else v.shape for n, v in given.items()
        ]
        is_new = (profile, layout) != self._layout
        if is_new:
            self.stream.wait()  # The last call may still be using the context.
            self._layout = None
            self.launch = self.enqueue
            self.has_graph = False
            self._select(profile)
            self._place_all(given)
            self._layout = profile, layout
        for name, value in given.items():
            if isinstance(value, DeviceTensor):
                self.copy(self._buffers[name].address, value)
            elif name not in plan.on_host:
                self._buffers[name].upload(value, self.stream)
        return is_new

    def enqueue(self) -> None:
        """Queue one call, without a graph."""
        self._plan.library.need(self.context.execute_async_v3(int(self.stream.handle)), "run it")

    def capture(self) -> bool:
        """Record a CUDA graph for `launch`, after a call at these shapes. False if none."""
        replay = None if self.late else self.stream.capture(self.enqueue)
        self.launch = replay or self.enqueue
        self.has_graph = replay is not None
        return self.has_graph

    def poison(self) -> None:
        """Fill the outputs with NaN, so that one which the engine does not write fails the gate."""
        for name in self._plan.outputs:
            if name in self._buffers and name not in self.late:
                self._buffers[name].poison(self.stream)

    def copy(self, target: int, source: DeviceTensor) -> None:
        """Queue a copy within the device."""
        if size_bytes := source.size_bytes:
            gpu.call(cu.cuMemcpyDtoDAsync, target, source.address, size_bytes, self.stream.handle)

    def output(self, name: str) -> Array | DeviceTensor:
        """An output of the last call, where it lies until the next."""
        if name in self._plan.on_host:
            return self._on_host[name].copy()
        if name in self.late:
            address, shape = self.late[name].buffer.address, self.late[name].shape
        else:
            buffer = self._buffers[self._plan.aliases.get(name, name)]
            address, shape = buffer.address, buffer.shape
        return DeviceTensor(address, shape, self._plan.dtypes[name])

    def download(self) -> Tensors:
        """Wait for the last call, and return its outputs."""
        self.stream.wait()
        outputs = {name: self.output(name) for name in self._plan.outputs}
        return {
            n: gpu.download(v) if isinstance(v, DeviceTensor) else v for n, v in outputs.items()
        }

    def close(self) -> None:
        """Free the buffers, the stream and the context."""
        for buffer in (*self._buffers.values(), *(each.buffer for each in self.late.values())):
            buffer.free()
        self.stream.close()
        self.context = None

    def _select(self, profile: int) -> None:
        if profile != self._profile and self._plan.profiles > 1:
            chosen = self.context.set_optimization_profile_async(profile, int(self.stream.handle))
            self._plan.library.need(chosen, "change its profile")
            self.stream.wait()
            self._profile = profile

    def _place_all(self, inputs: Inputs) -> None:
        plan = self._plan
        for name, value in inputs.items():
            plan.require_type(name, value.dtype)
            plan.library.need(self.context.set_input_shape(name, value.shape), "take a shape")
            self._place(name, value.shape)
            if name in plan.on_host:
                self._on_host[name][...] = value
        for name in plan.outputs:
            shape = tuple(self.context.get_tensor_shape(name))
            if -1 in shape or name in self.late:
                self.late[name] = self.late.get(name) or _allocator(plan.library.trt)
                self.context.set_output_allocator(name, self.late[name])
            else:
                self._place(name, shape)

    def _place(self, name: str, shape: tuple[int, ...]) -> None:
        dtype = self._plan.dtypes[name]
        if name in self._plan.on_host:
            self._on_host[name] = np.zeros(shape, dtype)
            address = self._on_host[name].ctypes.data
        elif name in self._plan.aliases:
            address = self._buffers[self._plan.aliases[name]].address
        else:
            if name not in self._buffers:
                self._buffers[name] = gpu.Buffer(shape, dtype)
            self._buffers[name].resize(shape)
            address = self._buffers[name].address
        self._plan.library.need(self.context.set_tensor_address(name, address), "bind it")


def _allocator(trt: Any) -> Any:
    class Allocator(trt.IOutputAllocator):  # type: ignore[misc]
        """Gives TensorRT memory for an output, once it knows the size."""

        def __init__(self) -> None:
            super().__init__()
            self.buffer = gpu.Buffer((0,), np.uint8)
            self.shape = (0,)

        def reallocate_output_async(self, name: str, memory: int, size: int, *rest: int) -> int:
            if size > self.buffer.size_bytes:
                self.buffer.free()
                self.buffer = gpu.Buffer((size,), np.uint8)
            return self.buffer.address

        def notify_shape(self, name: str, shape: Any) -> None:
            self.shape = tuple(shape)

    return Allocator()
