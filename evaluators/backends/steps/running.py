"""An engine of steps that is loaded. To TensorRT's runner it looks like one plan."""

from collections.abc import Sequence
from contextlib import ExitStack, closing
from functools import partial
from typing import Any

import ml_dtypes  # noqa: F401 - it gives NumPy the names of its types
import numpy as np

from routetune.evaluators.backends import gpu
from routetune.evaluators.backends.kernel_cache import KernelCache
from routetune.evaluators.backends.results import Layer
from routetune.evaluators.backends.steps.device import Gpu, time_ms
from routetune.evaluators.backends.steps.file import Plan, Rung, Steps
from routetune.evaluators.backends.steps.memory_plan import aligned
from routetune.evaluators.backends.trt.library import Library
from routetune.evaluators.backends.trt.loaded_plan import Loaded, LoadedPlan
from routetune.evaluators.errors import RouteFailure
from routetune.evaluators.kernels.base import Call, Launch, Place

_SCRATCH_ALIGNMENT_BYTES = 512  # TensorRT-RTX 1.4 refuses any other.


class LoadedSteps(Loaded):
    """What the executions of one engine share: its plans, its weights and its launches."""

    def __init__(
        self, library: Library, device: str, file: Steps, cache: KernelCache, *, has_host_code: bool
    ) -> None:
        tensors = {**file.inputs, **file.outputs}
        dtypes = {name: np.dtype(each.dtype) for name, each in tensors.items()}
        super().__init__(library, cache, list(file.inputs), list(file.outputs), dtypes)
        largest = Rung(file.inputs, file.outputs, file.steps, file.offsets, file.memory_bytes)
        self.rungs = [*file.smaller, largest]
        self._launches: dict[Call, Launch] = {}
        self._unused: dict[LoadedPlan, Any] = {}
        """The context in which each plan was compiled, until a step takes it."""
        with ExitStack() as self._held:
            self._device = self._held.enter_context(Gpu(device, cache))
            self.plans = [self._load(each, has_host_code) for each in file.plans]
            self._weights = self._upload(file.weights)
            self._held = self._held.pop_all()

    def new_context(self) -> "Execution":
        return self.new_executions()[-1]

    def new_executions(self) -> list["Execution"]:
        """One for each rung. They take turns in one allocation, as their plans do in its end."""
        memory_bytes = max(rung.memory_bytes for rung in self.rungs)
        scratch_bytes = max((plan.scratch_bytes for plan in self.plans), default=0)
        start = self._allocate(memory_bytes + _SCRATCH_ALIGNMENT_BYTES + scratch_bytes).address
        scratch = start + memory_bytes + -(start + memory_bytes) % _SCRATCH_ALIGNMENT_BYTES
        executions, shared = [], dict[LoadedPlan, Any]()

        def context_of(plan: LoadedPlan) -> Any:
            """One of TensorRT-RTX's holds 70 MiB. Full TensorRT's may be in only one graph."""
            if plan not in shared or not plan.compiles_kernels:
                shared[plan] = self._unused.pop(plan, None) or plan.new_context()
                if plan.scratch_bytes:
                    shared[plan].set_device_memory(scratch, plan.scratch_bytes)
            return shared[plan]

        for rung in self.rungs:
            addresses = {name: start + offset for name, offset in rung.offsets.items()}
            planned = ((n, step) for n, step in enumerate(rung.steps) if isinstance(step, Plan))
            contexts = {number: context_of(self.plans[step.number]) for number, step in planned}
            execution = Execution(self, rung, addresses | self._weights, contexts)
            executions.append(self._held.enter_context(closing(execution)))
        return executions

    def launch(self, call: Call, place: Place) -> None:
        """Queue a call. The first time, it is compiled or chosen, on the inputs that it has."""
        if call not in self._launches:
            self._launches[call] = call.prepare(self._device, place)
        self._launches[call](place)

    def layers(self, context: "Execution", stream: gpu.Stream) -> list[Layer]:
        """Each step is timed before the next has used its memory again."""
        place, found = Place(int(stream.handle), context.addresses), []
        for number, step in enumerate(context.steps):
            context.run(number, place)
            if isinstance(step, Plan):
                found += self.plans[step.number].layers(context.of_plans[number], stream)
            else:
                ms = time_ms(partial(self.launch, step), place)
                found.append(Layer(f"{type(step).__name__} kernel {number}", ms, step.nodes))
        return found

    def save_kernels(self) -> None:
        for plan in self.plans:
            plan.save_kernels()
        self._cache.save()

    def close(self) -> None:
        self._launches.clear()
        self._held.close()

    def _load(self, content: bytes, has_host_code: bool) -> LoadedPlan:
        """A plan compiles its kernels before the next is loaded, which then starts from those."""
        plan = LoadedPlan(
            self.library, content, self._cache, has_host_code=has_host_code, borrows_scratch=True
        )
        self._held.callback(plan.close)
        if plan.on_host:
            raise RouteFailure(f"kernels cannot cut the graph at '{min(plan.on_host)}', a shape")
        self._unused[plan] = plan.new_context()
        self._held.callback(self._unused.pop, plan, None)
        plan.save_kernels()
        return plan

    def _upload(self, weights: dict[str, bytes]) -> dict[str, int]:
        address = self._allocate(sum(aligned(len(each)) for each in weights.values())).address
        addresses = {}
        with closing(gpu.Stream()) as stream:
            for name, content in weights.items():
                gpu.upload(address, np.frombuffer(content, np.uint8), stream)
                addresses[name] = address
                address += aligned(len(content))
        return addresses

    def _allocate(self, size_bytes: int) -> gpu.Buffer:
        buffer = gpu.Buffer((size_bytes,), np.uint8)
        self._held.callback(buffer.free)
        return buffer


class Execution:
    """A rung's steps over one allocation, under the names of an `IExecutionContext`'s methods."""

    def __init__(
        self, loaded: LoadedSteps, rung: Rung, addresses: dict[str, int], of_plans: dict[int, Any]
    ) -> None:
        """`of_plans` has a context for each step that is a plan, by the step's number."""
        self.addresses, self.steps, self.of_plans = addresses, rung.steps, of_plans
        self._shapes = {name: each.shape for name, each in (rung.inputs | rung.outputs).items()}
        self._loaded = loaded

    def set_input_shape(self, name: str, shape: Sequence[int]) -> bool:
        return tuple(shape) == self._shapes[name]

    def get_tensor_shape(self, name: str) -> tuple[int, ...]:
        return self._shapes[name]

    def set_tensor_address(self, name: str, address: int) -> bool:
        self.addresses[name] = address
        return True

    def execute_async_v3(self, stream: int) -> bool:
        for number in range(len(self.steps)):
            self.run(number, Place(stream, self.addresses))
        return True

    def run(self, number: int, place: Place) -> None:
        """Queue one step."""
        loaded, step = self._loaded, self.steps[number]
        if not isinstance(step, Plan):
            loaded.launch(step, place)
            return
        handle, need = self.of_plans[number], loaded.library.need
        for name in loaded.plans[step.number].dtypes:
            need(handle.set_tensor_address(name, place.addresses[step.buffers[name]]), "bind it")
        need(handle.execute_async_v3(place.stream), "run it")

    def close(self) -> None:
        """Free the plans' contexts, which must go before their engines."""
        self.of_plans.clear()
