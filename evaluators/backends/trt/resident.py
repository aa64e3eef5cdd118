"""Runs a TensorRT engine on tensors that stay on the GPU."""

from collections.abc import Callable, Hashable, Mapping
from time import perf_counter
from typing import Any

import numpy as np

from routetune.evaluators.backends.arena import Arena
from routetune.evaluators.backends.gpu_memory import GpuMemory
from routetune.evaluators.backends.resident import DeviceTensor, Launch
from routetune.evaluators.backends.trt.loaded_plan import Loaded
from routetune.evaluators.errors import RouteFailure
from routetune.evaluators.model.specs import show_shape
from routetune.evaluators.model.tensors import Array, Tensors


class _Context:
    """An execution context that keeps to one profile, and what its bindings point at."""

    def __init__(self, plan: Loaded, memory: GpuMemory, profile: int) -> None:
        self.handle: Any = plan.new_context()
        self.discarded = Arena(memory)
        self.on_host: Tensors = {}
        self.bound: Mapping[str, DeviceTensor] = {}
        if profile:
            stream = memory.stream()
            chosen = self.handle.set_optimization_profile_async(profile, int(stream.handle))
            plan.library.need(chosen, "change its profile")
            stream.wait()


class ResidentPlan:
    """The `Resident` of a plan. A prefill has its own context, and leaves a step's graph be."""

    def __init__(
        self,
        plan: Loaded,
        device: str,
        do_without_graph: Callable[[], None] | None,
        on_first_call: Callable[[Mapping[str, DeviceTensor], int, float], None],
    ) -> None:
        """`do_without_graph` is called if a capture fails. None asks for no graph.

        `on_first_call` at a shape is given its tensors, its profile and the seconds to queue it.
        """
        self.memory = GpuMemory(device)
        self._plan = plan
        self._do_without_graph = do_without_graph
        self._on_first_call = on_first_call
        self._contexts: dict[int, _Context] = {}
        self._compiled: set[Hashable] = set()

    def bind(
        self,
        tensors: Mapping[str, DeviceTensor],
        values: Mapping[str, Array],
        profile: int,
        then: Launch | None = None,
    ) -> Launch:
        """Return what runs the engine on these tensors, and `then`, in one CUDA graph."""
        stream = self.memory.stream()
        stream.wait()
        if profile not in self._contexts:
            self._contexts[profile] = _Context(self._plan, self.memory, profile)
        context, start = self._contexts[profile], perf_counter()
        if tensors != context.bound or context.on_host:
            context.bound = {}
            self._bind_inputs(context, tensors, values)
            self._bind_outputs(context, tensors)
            context.bound = tensors

        shapes = profile, *(tensors[name].shape for name in self._plan.inputs)

        def enqueue() -> None:
            self._plan.library.need(context.handle.execute_async_v3(int(stream.handle)), "run it")
            if shapes not in self._compiled:
                self._compiled.add(shapes)
                self._on_first_call(tensors, profile, perf_counter() - start)

        if then is None:
            return enqueue
        enqueue()  # The first call at a shape compiles and allocates, which a capture cannot hold.
        stream.wait()

        def both() -> None:
            enqueue()
            then()

        if self._do_without_graph is not None:
            if replay := stream.capture(both):
                return replay
            self._do_without_graph()
            self._do_without_graph = None
        return both

    def close(self) -> None:
        """Free the contexts, which must go before their engine."""
        self.memory.stream().wait()
        for context in self._contexts.values():
            context.discarded.free()
        self.memory.close()
        for context in self._contexts.values():
            context.handle = None

    def _bind_inputs(
        self, context: _Context, tensors: Mapping[str, DeviceTensor], values: Mapping[str, Array]
    ) -> None:
        plan = self._plan
        for name in plan.inputs:
            tensor = tensors[name]
            plan.require_type(name, tensor.dtype)
            plan.library.need(context.handle.set_input_shape(name, tensor.shape), "take a shape")
            address = tensor.address
            if name in plan.on_host:
                context.on_host[name] = np.array(values[name])
                address = context.on_host[name].ctypes.data
            plan.library.need(context.handle.set_tensor_address(name, address), "bind it")

    def _bind_outputs(self, context: _Context, tensors: Mapping[str, DeviceTensor]) -> None:
        plan = self._plan
        shapes = {name: tuple(context.handle.get_tensor_shape(name)) for name in plan.outputs}
        for name, shape in shapes.items():
            if -1 in shape or (name in tensors and shape != tensors[name].shape):
                raise RouteFailure(
                    f"TensorRT gives '{name}' the shape {show_shape(shape)}, which no step can have"
                )
        others = {n: (shape, plan.dtypes[n]) for n, shape in shapes.items() if n not in tensors}
        placed = {**tensors, **context.discarded.place(others)}
        for name in plan.outputs:
            plan.require_type(name, placed[name].dtype)
            address = placed[name].address
            plan.library.need(context.handle.set_tensor_address(name, address), "bind it")
