"""Runs and times a TensorRT plan, or a list of steps."""

from pathlib import Path
from typing import Any

from routetune.evaluators.backends import dlpack, gpu
from routetune.evaluators.backends.base import Options
from routetune.evaluators.backends.kernel_cache import KernelCache
from routetune.evaluators.backends.resident import DeviceTensor
from routetune.evaluators.backends.results import Layer, Timing
from routetune.evaluators.backends.runner import Runner
from routetune.evaluators.backends.steps.file import MAGIC, Steps
from routetune.evaluators.backends.steps.running import LoadedSteps
from routetune.evaluators.backends.trt.context import Inputs, StreamContext
from routetune.evaluators.backends.trt.device_arrays import OutputPool
from routetune.evaluators.backends.trt.library import Library
from routetune.evaluators.backends.trt.loaded_plan import Loaded, LoadedPlan
from routetune.evaluators.backends.trt.priming import prime
from routetune.evaluators.backends.trt.resident import ResidentPlan
from routetune.evaluators.model.tensors import Tensors


class TensorRTRunner(Runner):
    """An open plan, with an execution context for each stream."""

    def __init__(
        self, library: Library, device: str, plan: bytes | memoryview, options: Options, cache: Path
    ) -> None:
        gpu.use(device)
        library.errors.clear()
        self.notes: list[str] = []
        self._library = library
        self._device = device
        self._wants_graph = options.get("cuda_graph") != "off"
        self.loaded = _load(library, device, plan, options, KernelCache(cache))
        self.static_cache = self.loaded.static_cache
        self._contexts = [StreamContext(self.loaded) for _ in range(int(options.get("streams", 1)))]
        self._pool = OutputPool(device)
        self._inputs_read = gpu.Event()

    def bind(self, inputs: Tensors, profile: int = 0) -> None:
        """Put the inputs on the device, with their kernels compiled and their graph recorded."""
        gpu.use(self._device)
        for context in self._contexts:
            is_new = context.bind(inputs, profile)
            if is_new:
                # The first call at a shape compiles and allocates, which a capture cannot hold.
                context.enqueue()
                context.stream.wait()
                self.loaded.save_kernels()
            self._capture(context)
            context.poison()

    def borrow(self, name: str, array: Any) -> tuple[DeviceTensor, object]:
        """Return where another library's array lies, and what keeps it there."""
        stream = int(self._contexts[0].stream.handle)
        return dlpack.borrow(name, array, self._pool.device_id, stream)

    def infer(self, inputs: Inputs, profile: int = 0) -> dict[str, Any]:
        """Make one call. If any input is on the device, the outputs stay there.

        Such a call returns once its inputs have been read, and whoever takes its outputs waits
        for them on the device. Shapes may change, so a graph is recorded only when they repeat.
        """
        gpu.use(self._device)
        context = self._contexts[0]
        self._pool.reclaim(context.stream)
        if not context.bind(inputs, profile):
            self._capture(context)
        self._inputs_read.record(context.stream.handle)
        context.launch()
        if not any(isinstance(value, DeviceTensor) for value in inputs.values()):
            return context.download()
        if context.late or self.loaded.on_host:
            context.stream.wait()
        outputs: dict[str, Any] = {name: context.output(name) for name in self.loaded.outputs}
        for name, output in outputs.items():
            if isinstance(output, DeviceTensor):
                address, outputs[name] = self._pool.take(output)
                context.copy(address, output)
        self._pool.written.record(context.stream.handle)
        self._inputs_read.wait()
        return outputs

    def resident(self) -> ResidentPlan:
        """Return what runs this engine on tensors that stay on the device."""
        on_failure = self._do_without_graph if self._wants_graph else None
        return ResidentPlan(self.loaded, self._device, on_failure)

    def time(self, calls: int) -> Timing:
        """Make at least this many calls back to back."""
        return gpu.time_calls([(each.stream, each.launch) for each in self._contexts], calls)

    def layers(self, inputs: Tensors, profile: int) -> list[Layer]:
        """Time each layer."""
        self.bind(self.static_cache.inputs(inputs) if self.static_cache else inputs, profile)
        return self.loaded.layers(self._contexts[0].context, self._contexts[0].stream)

    def close(self) -> None:
        """Free the contexts, and then their engine."""
        gpu.use(self._device)
        self._pool.close()
        self._inputs_read.close()
        while self._contexts:
            self._contexts.pop().close()
        self.loaded.close()

    def _capture(self, context: StreamContext) -> None:
        if self._wants_graph and not context.has_graph and not context.capture():
            self._do_without_graph()

    def _do_without_graph(self) -> None:
        self._library.errors.clear()
        if self._wants_graph:
            self.notes.append("it cannot be captured as a CUDA graph, and ran without one")
        self._wants_graph = False


def _load(
    library: Library, device: str, content: bytes | memoryview, options: Options, cache: KernelCache
) -> Loaded:
    has_host_code = "version_compatible" in options
    if bytes(content[: len(MAGIC)]) == MAGIC:
        steps = Steps.decoded(content)
        return LoadedSteps(library, device, steps, cache, has_host_code=has_host_code)
    plan = LoadedPlan(library, content, cache, has_host_code=has_host_code)
    prime(plan)
    return plan
