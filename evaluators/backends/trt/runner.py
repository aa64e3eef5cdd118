"""Runs and times a TensorRT plan."""

import json
import os
import re
import statistics
from collections import defaultdict
from pathlib import Path
from typing import Any

from routetune.evaluators.backends import gpu
from routetune.evaluators.backends.base import Options
from routetune.evaluators.backends.trt.context import Lane
from routetune.evaluators.backends.trt.library import Library
from routetune.evaluators.model.tensors import Tensors
from routetune.evaluators.results import Layer, Timing

_PROFILED_CALLS = 21


class TensorRTRunner:
    def __init__(
        self, library: Library, device: str, plan: bytes | memoryview, options: Options, cache: Path
    ) -> None:
        gpu.use(device)
        library.errors.clear()
        self.notes: list[str] = []
        self._library, self._device = library, device
        self._wants_graph = options.get("cuda_graph") != "off"
        self._runtime = library.trt.Runtime(library.logger)
        self._engine = library.need(self._runtime.deserialize_cuda_engine(plan), "load it")
        self._cache_path, self._cache, self._cached = cache, None, b""
        self._config = self._runtime_config()
        streams = int(options.get("streams", 1))
        self._lanes = [Lane(library, self._engine, self._context()) for _ in range(streams)]

    def bind(self, inputs: Tensors, profile: int = 0) -> None:
        gpu.use(self._device)
        for lane in self._lanes:
            if lane.bind(inputs, profile):
                # The first call at a shape compiles and allocates, which a capture cannot hold.
                lane.enqueue()
                lane.stream.wait()
                self._capture(lane)
                self._save_cache()

    def run(self, inputs: Tensors, profile: int = 0) -> Tensors:
        self.bind(inputs, profile)
        lane = self._lanes[0]
        for buffer in lane.outputs.values():
            buffer.poison(lane.stream)
        lane.launch()
        lane.stream.wait()
        return lane.download()

    def time(self, calls: int) -> Timing:
        return gpu.time_calls([(lane.stream, lane.launch) for lane in self._lanes], calls)

    def layers(self, inputs: Tensors, profile: int) -> list[Layer]:
        trt, times = self._library.trt, defaultdict(list)

        class Profiler(trt.IProfiler):  # type: ignore[misc,name-defined]
            def report_layer_time(self, name: str, ms: float) -> None:
                times[name].append(ms)

        self.bind(inputs, profile)
        lane, profiler = self._lanes[0], Profiler()
        lane.context.profiler = profiler
        for _ in range(_PROFILED_CALLS):
            lane.enqueue()
            lane.stream.wait()
        inspector = self._engine.create_engine_inspector()
        inspector.execution_context = lane.context
        nodes = onnx_nodes(inspector.get_engine_information(trt.LayerInformationFormat.JSON))
        return [Layer(n, statistics.median(ms), nodes.get(n, ())) for n, ms in times.items()]

    def close(self) -> None:
        gpu.use(self._device)
        for lane in self._lanes:
            lane.free()
            lane.stream.close()
            lane.context = lane.engine = None  # Contexts must go before their engine.
        self._lanes, self._config, self._cache, self._engine = [], None, None, None

    def _capture(self, lane: Lane) -> None:
        if not self._wants_graph:
            return
        if replay := not lane.late and lane.stream.capture(lane.enqueue):
            lane.launch = replay
        else:
            self._wants_graph = False
            self._library.errors.clear()
            self.notes.append("it cannot be captured as a CUDA graph, and ran without one")

    def _runtime_config(self) -> Any:
        """TensorRT-RTX compiles kernels when it opens an engine, and can cache them."""
        trt = self._library.trt
        if not hasattr(trt, "IRuntimeCache"):
            return None
        config = self._engine.create_runtime_config()
        # The default, LAZY, runs a fallback kernel while it compiles the real one.
        eager = trt.DynamicShapesKernelSpecializationStrategy.EAGER
        config.dynamic_shapes_kernel_specialization_strategy = eager
        self._cache = cache = config.create_runtime_cache()
        if self._cache_path.exists():
            self._cached = self._cache_path.read_bytes()
            cache.deserialize(self._cached)
        config.set_runtime_cache(cache)
        return config

    def _context(self) -> Any:
        arguments = () if self._config is None else (self._config,)
        return self._library.need(self._engine.create_execution_context(*arguments), "open it")

    def _save_cache(self) -> None:
        data = b"" if self._cache is None else bytes(self._cache.serialize())
        if len(data) > len(self._cached):
            draft = self._cache_path.with_suffix(f".{os.getpid()}")
            draft.write_bytes(data)
            draft.replace(self._cache_path)
            self._cached = data


def onnx_nodes(engine_information: str) -> dict[str, tuple[str, ...]]:
    """Map layers to ONNX nodes, from the engine inspector's JSON."""
    layers = [each for each in json.loads(engine_information)["Layers"] if isinstance(each, dict)]
    pattern = re.compile(r"\[ONNX Layer: (.*?)\](?=[\x00-\x20]*(?:\[|$))")
    return {
        layer["Name"]: tuple(dict.fromkeys(pattern.findall(layer.get("Metadata", ""))))
        for layer in layers
    }
