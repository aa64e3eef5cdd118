"""Runs and times an ONNX Runtime engine on the CPU."""

import math
import time
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime as ort

from routetune.evaluators.backends.base import Options
from routetune.evaluators.backends.ort import sessions
from routetune.evaluators.backends.ort.resident import ResidentSession, static_cache_of
from routetune.evaluators.backends.results import Timing
from routetune.evaluators.backends.runner import Runner
from routetune.evaluators.model.tensors import Tensors

_ERRORS = 3


class CpuRunner(Runner):
    """An open CPU engine: one session, with a binding for each stream."""

    is_on_host = takes_any_shape = True

    def __init__(self, engine: Path, options: Options, plugins: Sequence[str]) -> None:
        self.notes: list[str] = []
        settings = sessions.session_options(options, plugins)
        settings.log_severity_level = _ERRORS  # It warns of every optional input.
        self._session = sessions.create(engine, "cpu", settings, {})
        self._outputs = list(dict.fromkeys(each.name for each in self._session.get_outputs()))
        self.optional_inputs = {each.name for each in self._session.get_overridable_initializers()}
        self.static_cache = static_cache_of(self._session)
        self._bindings = [self._session.io_binding() for _ in range(int(options.get("streams", 1)))]
        self._inputs: Tensors = {}
        self._has_run = False

    def bind(self, inputs: Tensors, profile: int = 0) -> None:
        self._take(inputs)
        if not self._has_run:  # Until a call ends, its new threads spin and slow other engines.
            self._call(self._bindings[0], 1)

    def infer(self, inputs: Mapping[str, Any], profile: int = 0) -> Tensors:
        self._has_run = True
        with sessions.failures("run it"):
            return dict(zip(self._outputs, self._session.run(self._outputs, inputs), strict=True))

    def infer_as_timed(self, inputs: Tensors, profile: int = 0) -> Tensors:
        """A CPU makes a call in the same way whether it is bound or not."""
        return self.infer(inputs)

    def resident(self) -> ResidentSession:
        return ResidentSession(lambda: self._session, "cpu")

    def time(self, calls: int) -> Timing:
        each = math.ceil(calls / len(self._bindings))
        if len(self._bindings) == 1:
            spans = self._call(self._bindings[0], each)
        else:
            with ThreadPoolExecutor(len(self._bindings)) as pool:
                streams = pool.map(lambda binding: self._call(binding, each), self._bindings)
                spans = [span for stream in streams for span in stream]
        elapsed_s = max(end for _, end in spans) - min(start for start, _ in spans)
        return Timing([1000 * (end - start) for start, end in spans], 1000 * elapsed_s)

    def close(self) -> None:
        self._bindings = []
        self._session = None

    def _take(self, inputs: Tensors) -> None:
        # A binding only points at the arrays, so they are kept.
        self._inputs = {name: np.asarray(value, order="C") for name, value in inputs.items()}
        with sessions.failures("take the inputs"):
            for binding in self._bindings:
                for name, value in self._inputs.items():
                    if name in self.optional_inputs:  # `bind_cpu_input` does not know those.
                        binding.bind_ortvalue_input(name, ort.OrtValue.ortvalue_from_numpy(value))
                    else:
                        binding.bind_cpu_input(name, value)

    def _call(self, binding: Any, calls: int) -> list[tuple[float, float]]:
        """Return when each call began and ended."""
        self._has_run = True
        spans = []
        with sessions.failures("run it"):
            for _ in range(calls):
                # A reused output is held to the shape that the model declares, often wrongly.
                binding.clear_binding_outputs()
                for name in self._outputs:
                    binding.bind_output(name)
                start = time.perf_counter()
                self._session.run_with_iobinding(binding)
                spans.append((start, time.perf_counter()))
        return spans
