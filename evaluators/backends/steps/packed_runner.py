"""Gives an engine that takes packed tokens the model's own inputs and outputs."""

import threading
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, closing, contextmanager
from functools import partial
from pathlib import Path
from queue import SimpleQueue
from typing import Any, NoReturn

import numpy as np

from routetune.evaluators.backends import dlpack, gpu
from routetune.evaluators.backends.base import Options
from routetune.evaluators.backends.kernel_cache import KernelCache
from routetune.evaluators.backends.resident import DeviceTensor
from routetune.evaluators.backends.results import Layer, Timing
from routetune.evaluators.backends.runner import Runner
from routetune.evaluators.backends.steps.file import Steps
from routetune.evaluators.backends.steps.packed_lane import Lane
from routetune.evaluators.backends.steps.running import LoadedSteps
from routetune.evaluators.backends.trt.device_arrays import OutputPool
from routetune.evaluators.backends.trt.library import Library
from routetune.evaluators.errors import RouteFailure
from routetune.evaluators.kernels.packing.layout import COLUMNS, Batch, rows_at, unpacked
from routetune.evaluators.model.tensors import Array, Tensors


class PackedRunner(Runner):
    """It takes any number of rows, in as many calls as they need, and from any thread.

    Every rung is compiled and recorded as it opens.
    """

    calls_ahead = 1

    def __init__(
        self, library: Library, device: str, file: Steps, options: Options, cache: Path
    ) -> None:
        assert file.packing is not None
        gpu.use(device)
        library.errors.clear()
        self.notes: list[str] = []
        self.streams = int(options.get("streams", 1))
        self._device, self._packing = device, file.packing
        self.takes_packed = not file.packing.by_token
        self._wants_graph = options.get("cuda_graph") != "off"
        self._lock = threading.Lock()
        """Launches that are not in a graph share their libraries' descriptors."""
        self._bound: list[int] = []
        self._binding = threading.Lock()
        with ExitStack() as self._held:
            has_host_code = "version_compatible" in options
            self._loaded = LoadedSteps(
                library, device, file, KernelCache(cache), has_host_code=has_host_code
            )
            self._held.callback(self._loaded.close)
            self._sizes = [rung.inputs[COLUMNS].shape[1] for rung in self._loaded.rungs]
            self.packed_tokens = self._sizes[-1]
            self._ungated = dict(enumerate(self._sizes))
            self._pool = self._held.enter_context(closing(OutputPool(device)))
            self._stream = self._held.enter_context(closing(gpu.Stream()))
            self._lanes = [self._new_lane() for _ in range(self.streams)]
            self._loaded.save_kernels()
            self._held = self._held.pop_all()
        self._free: SimpleQueue[Lane] = SimpleQueue()
        for lane in self._lanes:
            self._free.put(lane)

    def infer(self, inputs: Mapping[str, Any], profile: int = 0) -> dict[str, Any]:
        """Make one call. Inputs on the device are packed on the host too."""
        gpu.use(self._device)
        if any(isinstance(value, DeviceTensor) for value in inputs.values()):
            return self._on_device(inputs)
        batch, places = Batch.of(self._packing, inputs)
        return self._padded(self._answer(batch), places, inputs)

    def infer_packed(self, tokens: Tensors, lengths: Array) -> Tensors:
        gpu.use(self._device)
        return self._answer(Batch.of_rows(self._packing, tokens, lengths))

    def infer_as_timed(self, inputs: Tensors, profile: int = 0) -> Tensors:
        """Each rung is also run, once, on copies of the first rows that fit it, and so is gated.

        Each value that it returns is the one which lies furthest from the plain call's.
        """
        self.bind(inputs, profile)
        batch, places = Batch.of(self._packing, inputs)
        plain = self._answer(batch)
        worst = {name: value.copy() for name, value in plain.items()}
        for number, size in list(self._ungated.items()):
            copies, rows, tokens = batch.filling(rows_at(size), size)
            if not copies.size:
                continue
            self._ungated.pop(number, None)
            for name, found in self._call(copies, number, poisons=True).items():
                of_each = tokens if name in self._packing.by_token else rows
                _keep_furthest(worst[name], plain[name], found, of_each)
        return self._padded(worst, places, inputs)

    def bind(self, inputs: Tensors, profile: int = 0) -> None:
        """A batch that needs several calls is timed as the first of them, so many times."""
        gpu.use(self._device)
        parts = self._cut(Batch.of(self._packing, inputs)[0])
        number = self._rung_for(parts[0])
        self._bound = [number] * len(parts)
        with self._binding, ExitStack() as taken:  # A warm-up may come among other calls.
            for _ in self._lanes:
                lane = taken.enter_context(self._free_lane())
                lane.send(parts[0], number)
                lane.poison()
                lane.stream.wait()

    def time(self, calls: int) -> Timing:
        def launch(lane: Lane) -> None:
            for number in self._bound:
                lane.rungs[number].launch()

        return gpu.time_calls([(each.stream, partial(launch, each)) for each in self._lanes], calls)

    def layers(self, inputs: Tensors, profile: int) -> list[Layer]:
        """Time each step."""
        self.bind(inputs, profile)
        lane = self._lanes[0]
        return self._loaded.layers(lane.rungs[self._bound[0]].execution, lane.stream)

    def borrow(self, name: str, array: Any) -> tuple[DeviceTensor, object]:
        return dlpack.borrow(name, array, self._pool.device_id, int(self._stream.handle))

    def resident(self) -> NoReturn:
        raise RouteFailure("an engine of packed tokens keeps no tensors on the device")

    def close(self) -> None:
        gpu.use(self._device)
        self._held.close()

    def _new_lane(self) -> Lane:
        """The first run of a rung compiles, chooses and allocates, which a graph cannot hold."""
        lane = self._held.enter_context(Lane(self._loaded, self._packing))
        for number in reversed(range(len(self._sizes))):
            lane.send(Batch.of_ones(self._sizes[number]), number)
            lane.rungs[number].launch()
            lane.stream.wait()
            if self._wants_graph and not lane.record(number):
                self._loaded.library.errors.clear()
                self.notes.append("it cannot be captured as a CUDA graph, and ran without one")
                self._wants_graph = False
        return lane

    def _cut(self, batch: Batch) -> list[Batch]:
        return list(batch.cut(rows_at(self.packed_tokens), self.packed_tokens))

    def _rung_for(self, batch: Batch) -> int:
        rows, tokens = len(batch.lengths), batch.size
        return next(
            n for n, size in enumerate(self._sizes) if tokens <= size and rows <= rows_at(size)
        )

    def _answer(self, batch: Batch) -> Tensors:
        first, *rest = (self._call(part, self._rung_for(part)) for part in self._cut(batch))
        if not rest:
            return first
        return {name: np.concatenate([each[name] for each in (first, *rest)]) for name in first}

    def _call(self, batch: Batch, number: int, *, poisons: bool = False) -> Tensors:
        with self._free_lane() as lane:
            if poisons:
                lane.poison()
            lane.send(batch, number)
            with self._lock:
                lane.rungs[number].launch()
            return lane.receive(batch, number)

    @contextmanager
    def _free_lane(self) -> Iterator[Lane]:
        lane = self._free.get()
        try:
            yield lane
        finally:
            self._free.put(lane)

    def _padded(self, outputs: Tensors, places: Array, inputs: Mapping[str, Any]) -> Tensors:
        shape = inputs[self._packing.mask].shape
        return outputs | {n: unpacked(outputs[n], places, shape) for n in self._packing.by_token}

    def _on_device(self, inputs: Mapping[str, Any]) -> dict[str, Any]:
        self._stream.wait()  # For whatever writes the arrays that were borrowed.
        on_host = {n: gpu.download(v) for n, v in inputs.items() if isinstance(v, DeviceTensor)}
        outputs = self.infer({**inputs, **on_host})
        with self._lock:
            self._pool.reclaim(self._stream)
            for name, value in outputs.items():
                address, outputs[name] = self._pool.take(DeviceTensor(0, value.shape, value.dtype))
                gpu.upload(address, value, self._stream)
            self._pool.written.record(self._stream.handle)
        return outputs


def _keep_furthest(worst: Array, plain: Array, found: Array, places: Array) -> None:
    """`found` has copies of what is at these places, one whole copy after another."""
    count = len(np.unique(places))
    for start in range(0, len(places), count or 1):
        own, copy = places[start : start + count], found[start : start + count]
        so_far, apart = (abs(each - plain[own].astype(float)) for each in (worst[own], copy))
        worst[own] = np.where((apart > so_far) | np.isnan(apart), copy, worst[own])
