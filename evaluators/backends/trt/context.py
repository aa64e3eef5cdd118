"""One TensorRT execution context, with its own stream and buffers."""

from collections.abc import Hashable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from routetune.evaluators.backends import gpu
from routetune.evaluators.backends.joined import Input, pieces_of, size_bytes
from routetune.evaluators.backends.resident import DeviceTensor
from routetune.evaluators.backends.trt.loaded_plan import Loaded
from routetune.evaluators.model.tensors import Array, Tensors

Inputs = Mapping[str, Input]
_MOST_CALLS = 256
"""A caller whose shapes keep changing must not add graphs for ever."""


@dataclass
class _Call:
    """What is kept of a call at one set of shapes."""

    shapes: dict[str, tuple[int, ...]]
    """Of each buffer."""
    graph: gpu.Graph | None = None


class StreamContext:
    """An execution context that holds one set of inputs, and the outputs of the last call.

    On TensorRT-RTX it keeps a CUDA graph for each set of shapes, so a known call costs one launch.
    """

    def __init__(self, plan: Loaded) -> None:
        self.context = plan.new_context()
        self.stream = gpu.Stream()
        self.late: dict[str, Any] = {}
        """Allocators for outputs whose shapes only the run can tell."""
        self._plan = plan
        self._buffers: dict[str, gpu.Buffer] = {}
        self._on_host: Tensors = {}
        self._profile = 0
        self._calls: dict[Hashable, _Call] = {}
        self._call = _Call({})
        # Full TensorRT's manual leaves a graph undefined once its context has had other shapes.
        self._most_calls = _MOST_CALLS if hasattr(plan.library.trt, "IRuntimeCache") else 1
        self._layout: Hashable = None
        """What TensorRT was last told. A graph is replayed without telling it."""

    @property
    def has_graph(self) -> bool:
        return self._call.graph is not None

    def bind(self, inputs: Inputs, profile: int) -> bool:
        """Copy the inputs in, from the host or the device. Return whether their shapes are new."""
        plan = self._plan
        given = {name: inputs[name] for name in plan.inputs}
        shapes = (value.shape for value in given.values())
        values = (np.asarray(given[name]).tobytes() for name in given if name in plan.on_host)
        layout = profile, *shapes, *values
        is_new = layout not in self._calls
        if is_new or not (self._calls[layout].graph or layout == self._layout):
            self._lay_out(layout, given, profile)
        self._call = self._calls[layout]
        for name, value in given.items():
            if name not in plan.on_host:
                self._copy_in(self._buffers[name].address, value)
        return is_new

    def enqueue(self) -> None:
        """Queue one call, without a graph."""
        self._plan.library.need(self.context.execute_async_v3(int(self.stream.handle)), "run it")

    def launch(self) -> None:
        """Queue one call, as a graph if it has one."""
        if graph := self._call.graph:
            graph.replay()
        else:
            self.enqueue()

    def capture(self) -> bool:
        """Record a CUDA graph for `launch`, after a call at these shapes. False if none."""
        self._call.graph = None if self.late else self.stream.record(self.enqueue)
        return self.has_graph

    def poison(self) -> None:
        """Fill the outputs with NaN, so that one which the engine does not write fails the gate."""
        for name in self._plan.outputs:
            if name in self._buffers and name not in self.late:
                self._buffers[name].resize(self._call.shapes[name])
                self._buffers[name].poison(self.stream)

    def output(self, name: str) -> Array | DeviceTensor:
        """An output of the last call, where it lies until the next."""
        if name in self._plan.on_host:
            return self._on_host[name].copy()
        if name in self.late:
            address, shape = self.late[name].buffer.address, self.late[name].shape
        else:
            held_as = self._plan.aliases.get(name, name)
            address, shape = self._buffers[held_as].address, self._call.shapes[held_as]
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
        self._forget_calls()
        for buffer in (*self._buffers.values(), *(each.buffer for each in self.late.values())):
            buffer.free()
        self.stream.close()
        self.context = None

    def _copy_in(self, address: int, value: Input) -> None:
        for piece in pieces_of(value):
            if isinstance(piece, DeviceTensor):
                self.stream.copy(address, piece)
            elif piece.size:
                gpu.upload(address, piece, self.stream)
            address += size_bytes(piece)

    def _lay_out(self, layout: Hashable, inputs: Inputs, profile: int) -> None:
        self.stream.wait()  # The last call may still be using the context.
        self._layout = None
        # A graph holds the addresses of these host tensors, and the state of its profile.
        if self._on_host or profile != self._profile or len(self._calls) >= self._most_calls:
            self._forget_calls()
        self._select(profile)
        self._place_all(inputs)
        self._calls[layout] = _Call({name: each.shape for name, each in self._buffers.items()})
        self._layout = layout

    def _forget_calls(self) -> None:
        while self._calls:
            if graph := self._calls.popitem()[1].graph:
                graph.close()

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
                self._on_host[name][...] = np.asarray(value)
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
            before = self._buffers[name].address
            self._buffers[name].resize(shape)
            if (address := self._buffers[name].address) != before:
                self._forget_calls()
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
