"""A paged decoder that is open. Each size of step was recorded as it opened."""

from collections.abc import Mapping, Sequence
from contextlib import ExitStack, closing
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from routetune.evaluators.backends import gpu, timing
from routetune.evaluators.backends.base import Options
from routetune.evaluators.backends.gpu_memory import GpuMemory
from routetune.evaluators.backends.kernel_cache import KernelCache
from routetune.evaluators.backends.paged.own_calls import OwnCalls
from routetune.evaluators.backends.paged.pool import Pool
from routetune.evaluators.backends.paged.step_inputs import Row, StepInputs
from routetune.evaluators.backends.resident import DeviceTensor, Launch, Resident, allocated
from routetune.evaluators.backends.results import Layer, Timing
from routetune.evaluators.backends.runner import Runner
from routetune.evaluators.backends.steps.file import Steps
from routetune.evaluators.backends.steps.running import Execution, LoadedSteps
from routetune.evaluators.backends.trt.library import Library
from routetune.evaluators.errors import RouteFailure
from routetune.evaluators.kernels.choice import SETTINGS
from routetune.evaluators.kernels.paged.call import CHOSEN, LOGITS
from routetune.evaluators.model.tensors import Array, Tensors


class _Size(NamedTuple):
    inputs: StepInputs
    execution: Execution
    launch: Launch


class DecoderRunner(Runner):
    """Generation calls `queue`. `infer` makes one of the model's own calls with the same steps."""

    has_pages = True

    def __init__(
        self, library: Library, device: str, file: Steps, options: Options, cache: Path
    ) -> None:
        assert file.decoder is not None
        self.notes, self.form, self._device = [], file.decoder, device
        self._has_graphs = options.get("cuda_graph") != "off"
        inputs = [StepInputs(each.inputs, self.form.tile_tokens) for each in (*file.smaller, file)]
        self.max_rows, width = file.outputs[LOGITS].shape
        self.row_counts = [each.tokens for each in inputs if not each.has_prompts]
        self.max_tokens = inputs[-1].tokens
        with ExitStack() as self._held:
            kernels = KernelCache(cache)
            self.loaded = loaded = LoadedSteps(library, device, file, kernels, has_host_code=False)
            self._held.callback(loaded.close)
            self.memory = self._held.enter_context(closing(GpuMemory(device, kernels)))
            self.logits = self._allocate(np.float32, self.max_rows, width)
            self.chosen = self._allocate(np.int32, self.max_rows)
            self._greedy = np.zeros(self.max_rows, SETTINGS)
            self._inputs = self._allocate(np.uint8, self._greedy.nbytes + inputs[-1].size_bytes)
            self.settings = DeviceTensor(self._inputs.address, (self.max_rows,), SETTINGS)
            self.memory.reserve(max(self._inputs.size_bytes, 4 * width))
            self._sizes = list(map(self._size, inputs, loaded.new_executions()))
            loaded.save_kernels()
            self._held = self._held.pop_all()
        self._last = self._sizes[0]
        self._bound: Tensors = {}

    def queue(
        self,
        rows: Sequence[Row],
        pool: Pool,
        settings: Array | None = None,
        *,
        keeps_all: bool = False,
    ) -> None:
        """Queue a step. `logits` gets a row for each of these or, if it `keeps_all`, each token.

        The settings for choosing its tokens go in the same copy as its inputs.
        """
        tokens = sum([len(row.ids) for row in rows])
        has_prompts = tokens > len(rows)
        self._last = size = next(
            each
            for each in self._sizes
            if each.inputs.tokens >= tokens and each.inputs.has_prompts == has_prompts
        )
        settings = self._greedy if settings is None else settings
        packed = size.inputs.packed(rows, pool, settings, keeps_all=keeps_all)
        self.memory.write(self._inputs.address, packed)
        size.launch()

    def recorded(self, launch: Launch, held: ExitStack) -> Launch:
        """Run the work, and return what replays it as a CUDA graph until `held` is closed."""
        launch()
        if not self._has_graphs:
            return launch
        if (graph := self.memory.stream().record(launch)) is None:
            raise RouteFailure("its steps cannot be captured as a CUDA graph")
        held.callback(graph.close)
        graph.replay()  # The first replay also uploads it.
        return graph.replay

    @property
    def free_bytes(self) -> int:
        """Of its GPU's memory."""
        return gpu.free_bytes(self._device)

    def infer(self, inputs: Mapping[str, Any], profile: int = 0) -> Tensors:
        """The cache is copied into pages of its own, and the new tokens' back."""
        with closing(OwnCalls(self, dict(inputs))) as calls:
            return calls.outputs()

    def bind(self, inputs: Tensors, profile: int = 0) -> None:
        self._bound = inputs

    def time(self, calls: int) -> Timing:
        return timing.by_the_clock(partial(self.infer, self._bound), calls)

    def layers(self, inputs: Tensors, profile: int) -> list[Layer]:
        """Time each call of the last step that these inputs take."""
        with closing(OwnCalls(self, inputs)) as calls:
            calls.outputs()
            return self.loaded.layers(self._last.execution, self.memory.stream())

    def resident(self) -> Resident:
        raise RouteFailure("a paged decoder has no tensors of its cache")

    def close(self) -> None:
        gpu.use(self._device)
        self._held.close()

    def _allocate(self, dtype: type[np.generic], *shape: int) -> DeviceTensor:
        tensor = allocated(self.memory, dtype, *shape)
        self._held.callback(self.memory.free, tensor.address)
        return tensor

    def _size(self, inputs: StepInputs, execution: Execution) -> _Size:
        """It first runs on nothing but padding, which compiles or loads its kernels."""
        start = self._inputs.address + self.settings.size_bytes
        execution.addresses |= {name: start + offset for name, offset in inputs.offsets.items()}
        execution.addresses |= {LOGITS: self.logits.address, CHOSEN: self.chosen.address}
        self.memory.write(self._inputs.address, inputs.packed([], None, self._greedy))

        def launch() -> None:
            execution.execute_async_v3(int(self.memory.stream().handle))

        return _Size(inputs, execution, self.recorded(launch, self._held))
