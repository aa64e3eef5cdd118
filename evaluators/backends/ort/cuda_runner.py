"""Runs and times an ONNX Runtime engine with CUDA, on a stream of ours so that events see it."""

import contextlib
from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import onnxruntime as ort

from routetune.evaluators.backends import gpu
from routetune.evaluators.backends.base import Options
from routetune.evaluators.backends.ort import sessions
from routetune.evaluators.backends.ort.resident import ResidentSession, static_cache_of
from routetune.evaluators.backends.results import Timing
from routetune.evaluators.backends.runner import Runner
from routetune.evaluators.errors import RouteFailure
from routetune.evaluators.model.tensors import Tensors

# A session never frees a graph, so a caller whose shapes keep changing must not add them for ever.
_MOST_GRAPHS = 64


class _StreamSession:
    """A session with its own CUDA stream and buffers. A session can have only one stream."""

    def __init__(
        self, engine: Path, device: str, options: Options, plugins: Sequence[str], *, graph: bool
    ) -> None:
        self.stream = gpu.Stream()
        self.index = int(device.partition(":")[2])
        self.graph = graph
        self.graphs_made = 0
        cuda_options = sessions.provider_options(options) | {
            "user_compute_stream": str(int(self.stream.handle)),
            "enable_cuda_graph": str(int(graph)),
        }
        settings = sessions.session_options(options, plugins)
        self.session = sessions.create_lean(engine, device, settings, cuda_options)
        self.binding = self.session.io_binding()
        self.run_options: Any = None
        self.bound: object = None
        """The layout that its buffers and its graph are for."""
        self._on_host = sessions.read_on_host(self.session)
        self.inputs: dict[str, gpu.Buffer] = {}
        self.outputs: dict[str, gpu.Buffer] = {}

    def layout(self, inputs: Tensors) -> object:
        """What a graph is recorded for: the shapes, and the values that the host reads."""
        shapes = {name: value.shape for name, value in inputs.items()}
        return shapes, [inputs[name].tobytes() for name in self._on_host if name in inputs]

    def bind(self, inputs: Tensors) -> None:
        # Without a graph, the shapes of the outputs may follow from the values of the inputs.
        layout = self.layout(inputs)
        is_new = not self.graph or layout != self.bound
        if is_new:
            self.free()
            self.inputs = {name: gpu.Buffer(v.shape, v.dtype) for name, v in inputs.items()}
        for name, buffer in self.inputs.items():
            buffer.upload(inputs[name], self.stream)
        if is_new:
            self._bind_buffers(inputs)
            self.bound = layout

    def poison(self) -> None:
        for buffer in self.outputs.values():
            buffer.poison(self.stream)

    def enqueue(self) -> None:
        with sessions.failures("run it"):
            self.session.run_with_iobinding(self.binding, self.run_options)

    def run_plainly(self, inputs: Tensors) -> Tensors:
        names = [output.name for output in self.session.get_outputs()]
        with sessions.failures("run it"):
            values = self.session.run(names, inputs, _run_options(sessions.NO_GRAPH))
        return dict(zip(names, values, strict=True))

    def free(self) -> None:
        for buffer in (*self.inputs.values(), *self.outputs.values()):
            buffer.free()
        self.bound = None
        self.inputs = {}
        self.outputs = {}

    def close(self) -> None:
        self.binding = None
        self.session = None
        self.free()
        self.stream.close()

    def _bind_buffers(self, inputs: Tensors) -> None:
        """A graph needs fixed addresses, and only a plain run can tell the outputs' shapes."""
        values = self.run_plainly(inputs)
        self.outputs = {name: gpu.Buffer(v.shape, v.dtype) for name, v in values.items()}
        with sessions.failures("bind it"):
            for bind, buffers in (
                (self.binding.bind_input, self.inputs),
                (self.binding.bind_output, self.outputs),
            ):
                for name, each in buffers.items():
                    bind(name, "cuda", self.index, each.dtype.type, each.shape, each.address)
        self.graphs_made += 1
        self.run_options = _run_options(str(self.graphs_made) if self.graph else sessions.NO_GRAPH)
        self.run_options.add_run_config_entry("disable_synchronize_execution_providers", "1")
        self.enqueue()
        self.stream.wait()


class CudaRunner(Runner):
    """An open CUDA engine.

    ONNX Runtime refuses a CUDA graph where a node runs on the CPU, or waits for a result. The
    engine is then opened again without one, and any other cause of the failure recurs.
    """

    takes_any_shape = True

    def __init__(self, engine: Path, device: str, options: Options, plugins: Sequence[str]) -> None:
        gpu.use(device)
        self.notes: list[str] = []
        self._device = device
        self._new_session = partial(_StreamSession, engine, device, options, plugins)
        self._streams = int(options.get("streams", 1))
        self._graph = options.get("cuda_graph") != "off"
        self._sessions: list[_StreamSession] = []
        self._last_layout: object = None
        try:
            self._open()
        except RouteFailure as failure:
            self._do_without_graph(failure)
        self.static_cache = static_cache_of(self._sessions[0].session)

    def bind(self, inputs: Tensors, profile: int = 0) -> None:
        gpu.use(self._device)
        try:
            for session in self._sessions:
                session.bind(inputs)
                session.poison()
        except RouteFailure as failure:
            self._do_without_graph(failure)
            self.bind(inputs)

    def _open(self) -> None:
        self._sessions = [self._new_session(graph=self._graph) for _ in range(self._streams)]

    def _do_without_graph(self, failure: RouteFailure) -> None:
        if not self._graph:
            raise failure
        with contextlib.suppress(RouteFailure):  # A capture that broke off may hold on to memory.
            self.close()
        self._graph = False
        self._open()
        self.notes.append("it cannot be captured as a CUDA graph, and ran without one")

    def infer(self, inputs: Mapping[str, Any], profile: int = 0) -> Tensors:
        """Shapes may change from call to call, so a graph is recorded only when they repeat."""
        gpu.use(self._device)
        given, session = dict(inputs), self._sessions[0]
        layout, before = session.layout(given), self._last_layout
        self._last_layout = layout
        is_worth_recording = layout == before and session.graphs_made < _MOST_GRAPHS
        if not (self._graph and (layout == session.bound or is_worth_recording)):
            return session.run_plainly(given)
        try:
            session.bind(given)
        except RouteFailure as failure:
            self._do_without_graph(failure)
            return self.infer(given)
        session.enqueue()
        session.stream.wait()
        return {name: gpu.download(buffer) for name, buffer in session.outputs.items()}

    def resident(self) -> ResidentSession:
        """Return what runs this engine on tensors that stay on the device."""
        return ResidentSession(lambda: self._sessions[0].session, self._device)

    def time(self, calls: int) -> Timing:
        return gpu.time_calls(
            [(session.stream, session.enqueue) for session in self._sessions], calls
        )

    def close(self) -> None:
        gpu.use(self._device)
        for session in self._sessions:
            session.close()
        self._sessions = []


def _run_options(graph_id: str) -> Any:
    options = ort.RunOptions()
    options.add_run_config_entry("gpu_graph_id", graph_id)
    return options
