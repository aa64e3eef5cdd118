"""Runs and times a TensorRT plan, or a list of steps."""

import itertools
import threading
from pathlib import Path
from time import perf_counter
from typing import Any

import numpy as np

from routetune.configs.values import Shapes
from routetune.evaluators.backends import dlpack, gpu
from routetune.evaluators.backends.base import Options
from routetune.evaluators.backends.joined import is_on_device
from routetune.evaluators.backends.kernel_cache import KernelCache
from routetune.evaluators.backends.resident import DeviceTensor
from routetune.evaluators.backends.results import Layer, Timing
from routetune.evaluators.backends.runner import Runner
from routetune.evaluators.backends.steps.file import Steps
from routetune.evaluators.backends.steps.running import LoadedSteps
from routetune.evaluators.backends.trt.context import Inputs, StreamContext
from routetune.evaluators.backends.trt.device_arrays import OutputPool
from routetune.evaluators.backends.trt.library import Library
from routetune.evaluators.backends.trt.loaded_plan import Loaded, LoadedPlan
from routetune.evaluators.backends.trt.priming import prime, run_once
from routetune.evaluators.backends.trt.resident import ResidentPlan
from routetune.evaluators.backends.trt.transfers import Transfer, Transfers
from routetune.evaluators.errors import RouteFailure
from routetune.evaluators.model.tensors import Tensors

Content = bytes | memoryview | Steps
_COMPILING_S = 0.03
"""A call that takes longer to queue has compiled kernels. That takes 0.13 s or more."""


class TensorRTRunner(Runner):
    """An open plan, with an execution context for each stream, which calls take in turn.

    A caller holds the lock only to queue its work. It copies, and waits, outside it.
    """

    takes_joined = True
    calls_ahead = 2

    def __init__(
        self, library: Library, device: str, plan: Content, options: Options, cache: Path
    ) -> None:
        gpu.use(device)
        library.errors.clear()
        self.notes: list[str] = []
        self._library = library
        self._device = device
        self._wants_graph = options.get("cuda_graph") != "off"
        self.loaded = _load(library, device, plan, options, KernelCache(cache))
        self.static_cache = self.loaded.static_cache
        self.streams = int(options.get("streams", 1))
        self._contexts = [StreamContext(self.loaded) for _ in range(self.streams)]
        self._pools = [OutputPool(device) for _ in self._contexts]
        self._turns = itertools.cycle(zip(self._contexts, self._pools, strict=True))
        self._lock = threading.Lock()
        self._transfers = Transfers(device)
        self._lent = gpu.Stream()
        """It waits for whatever writes the arrays that were borrowed."""

    def bind(self, inputs: Tensors, profile: int = 0) -> None:
        """Put the inputs on the device, with their kernels compiled and their graph recorded."""
        gpu.use(self._device)
        with self._lock:
            for context in self._contexts:
                is_new = context.bind(inputs, profile)
                if is_new or (self._wants_graph and not context.has_graph):
                    self._record(context)
                    if context.has_graph:
                        context.launch()  # A graph's first launch also uploads it.
                if is_new and context is self._contexts[0]:
                    self.loaded.save_kernels()
                context.poison()

    def borrow(self, name: str, array: Any) -> tuple[DeviceTensor, object]:
        """Return where another library's array lies, and what keeps it there."""
        return dlpack.borrow(name, array, self._pools[0].device_id, int(self._lent.handle))

    def infer(self, inputs: Inputs, profile: int = 0) -> dict[str, Any]:
        """Make one call. If any input is on the device, the outputs stay there.

        Such a call returns once its inputs have been read, and whoever takes its outputs waits
        for them on the device. Shapes may change, so a graph is recorded only when they recur.
        """
        gpu.use(self._device)
        plan = self.loaded
        read = {name: inputs[name] for name in plan.inputs if name not in plan.on_host}
        with self._transfers.lend() as transfer:
            sent = transfer.send({n: v for n, v in read.items() if not is_on_device(v)})
            call = self._on_device if any(map(is_on_device, inputs.values())) else self._to_host
            return call({**inputs, **sent}, profile, transfer)

    def resident(self) -> ResidentPlan:
        """Return what runs this engine on tensors that stay on the device."""
        on_failure = self._do_without_graph if self._wants_graph else None
        return ResidentPlan(self.loaded, self._device, on_failure, self._note_first_call)

    def compile_for(self, profile: int, shapes: Shapes) -> None:
        gpu.use(self._device)
        plan = self.loaded
        try:
            run_once(plan, {n: np.zeros(shapes[n], plan.dtypes[n]) for n in plan.inputs}, profile)
        except RouteFailure:  # A call at these shapes will say why, if one comes.
            self._library.errors.clear()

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
        self._transfers.close()
        self._lent.close()
        for pool in self._pools:
            pool.close()
        while self._contexts:
            self._contexts.pop().close()
        self.loaded.close()

    def _to_host(self, inputs: Inputs, profile: int, transfer: Transfer) -> Tensors:
        with self._lock:
            context, _ = next(self._turns)
            self._launch(context, inputs, profile)
            if context.late or self.loaded.on_host:
                return context.download()
            outputs: dict[str, Any] = {name: context.output(name) for name in self.loaded.outputs}
            if not transfer.fetch(outputs, context.stream):
                return context.download()
        return transfer.received()

    def _on_device(self, inputs: Inputs, profile: int, transfer: Transfer) -> dict[str, Any]:
        with self._lock:
            context, pool = next(self._turns)
            pool.reclaim(context.stream)
            transfer.done.record(self._lent.handle)
            transfer.done.hold_back(context.stream.handle)
            self._launch(context, inputs, profile, inputs_read=transfer.done)
            if context.late or self.loaded.on_host:
                context.stream.wait()
            outputs: dict[str, Any] = {name: context.output(name) for name in self.loaded.outputs}
            for name, output in outputs.items():
                if isinstance(output, DeviceTensor):
                    address, outputs[name] = pool.take(output)
                    context.stream.copy(address, output)
            pool.written.record(context.stream.handle)
        transfer.done.wait()
        return outputs

    def _launch(
        self,
        context: StreamContext,
        inputs: Inputs,
        profile: int,
        inputs_read: gpu.Event | None = None,
    ) -> None:
        start = perf_counter()
        is_new = context.bind(inputs, profile)
        if inputs_read:
            inputs_read.record(context.stream.handle)
        if not is_new and self._wants_graph and not context.has_graph:
            self._record(context)
        context.launch()
        if is_new:
            self._note_first_call(inputs, profile, perf_counter() - start)

    def _note_first_call(self, inputs: Inputs, profile: int, seconds: float) -> None:
        """Where values decide a shape, the shapes alone could not repeat the call."""
        if seconds < _COMPILING_S:
            return
        self.loaded.save_kernels()
        if self.on_compiling and not self.loaded.on_host:
            self.on_compiling(profile, {name: inputs[name].shape for name in self.loaded.inputs})

    def _record(self, context: StreamContext) -> None:
        """The first call after a change of shape compiles and allocates, which a graph cannot."""
        context.enqueue()
        context.stream.wait()
        if self._wants_graph and not context.capture():
            self._do_without_graph()

    def _do_without_graph(self) -> None:
        self._library.errors.clear()
        if self._wants_graph:
            self.notes.append("it cannot be captured as a CUDA graph, and ran without one")
        self._wants_graph = False


def _load(
    library: Library, device: str, content: Content, options: Options, cache: KernelCache
) -> Loaded:
    has_host_code = "version_compatible" in options
    if isinstance(content, Steps):
        return LoadedSteps(library, device, content, cache, has_host_code=has_host_code)
    plan = LoadedPlan(library, content, cache, has_host_code=has_host_code)
    prime(plan)
    return plan
