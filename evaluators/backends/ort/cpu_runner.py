"""Runs and times an ONNX Runtime engine on the CPU."""

import math
import time
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np

from routetune.evaluators.backends.base import Options
from routetune.evaluators.backends.ort import sessions
from routetune.evaluators.backends.ort.resident import ResidentSession, static_cache_of
from routetune.evaluators.backends.results import Timing
from routetune.evaluators.backends.runner import Runner
from routetune.evaluators.model.tensors import Tensors

_ERRORS = 3


class CpuRunner(Runner):
    """An open CPU engine: one session, which each stream calls from a thread of its own."""

    is_on_host = takes_any_shape = True

    def __init__(self, engine: Path, options: Options, plugins: Sequence[str]) -> None:
        self.notes: list[str] = []
        settings = sessions.session_options(options, plugins)
        settings.log_severity_level = _ERRORS  # It warns of every optional input.
        self._session = sessions.create(engine, "cpu", settings, {})
        self._outputs = list(dict.fromkeys(each.name for each in self._session.get_outputs()))
        self.optional_inputs = {each.name for each in self._session.get_overridable_initializers()}
        self.static_cache = static_cache_of(self._session)
        self.streams = int(options.get("streams", 1))
        self._inputs: Tensors = {}
        self._has_run = False

    def bind(self, inputs: Tensors, profile: int = 0) -> None:
        self._inputs = {name: np.asarray(value, order="C") for name, value in inputs.items()}
        if not self._has_run:  # Until a call ends, its new threads spin and slow other engines.
            self._call(1)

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
        each = math.ceil(calls / self.streams)
        if self.streams == 1:
            spans = self._call(each)
        else:
            with ThreadPoolExecutor(self.streams) as pool:
                streams = pool.map(self._call, [each] * self.streams)
                spans = [span for stream in streams for span in stream]
        elapsed_s = max(end for _, end in spans) - min(start for start, _ in spans)
        return Timing([1000 * (end - start) for start, end in spans], 1000 * elapsed_s)

    def close(self) -> None:
        self._session = None

    def _call(self, calls: int) -> list[tuple[float, float]]:
        """Return when each call began and ended."""
        spans = []
        for _ in range(calls):
            start = time.perf_counter()
            self.infer(self._inputs)
            spans.append((start, time.perf_counter()))
        return spans
