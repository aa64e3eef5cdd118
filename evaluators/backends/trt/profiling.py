"""Times a plan's layers, and names the ONNX nodes of each."""

import json
import re
import statistics
from collections import defaultdict
from typing import Any

from routetune.evaluators.backends import gpu
from routetune.evaluators.backends.results import Layer
from routetune.evaluators.backends.trt.library import Library

_PROFILED_CALLS = 21


def layers(library: Library, engine: Any, handle: Any, stream: gpu.Stream) -> list[Layer]:
    """`handle` is an execution context that has its inputs. It keeps the profiler."""
    trt = library.trt
    times = defaultdict(list)

    class Profiler(trt.IProfiler):  # type: ignore[misc,name-defined]
        """Collects the times that TensorRT reports."""

        def report_layer_time(self, name: str, ms: float) -> None:
            times[name].append(ms)

    profiler = Profiler()
    handle.profiler = profiler
    for _ in range(_PROFILED_CALLS):
        library.need(handle.execute_async_v3(int(stream.handle)), "run it")
        stream.wait()
    inspector = engine.create_engine_inspector()
    inspector.execution_context = handle
    nodes = onnx_nodes(inspector.get_engine_information(trt.LayerInformationFormat.JSON))
    return [Layer(n, statistics.median(ms), nodes.get(n, ())) for n, ms in times.items()]


def onnx_nodes(engine_information: str) -> dict[str, tuple[str, ...]]:
    """Map layers to ONNX nodes, from the engine inspector's JSON."""
    layers = [each for each in json.loads(engine_information)["Layers"] if isinstance(each, dict)]
    pattern = re.compile(r"\[ONNX Layer: (.*?)\](?=[\x00-\x20]*(?:\[|$))")
    return {
        layer["Name"]: tuple(dict.fromkeys(pattern.findall(layer.get("Metadata", ""))))
        for layer in layers
    }
