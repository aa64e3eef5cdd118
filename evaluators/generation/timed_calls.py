"""Times a decoder by the loop that generates with it."""

import time
from collections.abc import Mapping
from typing import Any

from routetune.evaluators.backends.resident import Resident
from routetune.evaluators.backends.results import Timing
from routetune.evaluators.backends.runner import Runner
from routetune.evaluators.generation.opening import open_loop
from routetune.evaluators.generation.request import Request
from routetune.evaluators.model.specs import ModelInfo
from routetune.evaluators.model.steps import IDS, PREFILL
from routetune.evaluators.model.tensors import Tensors


def for_timing(runner: Runner, info: ModelInfo) -> Runner:
    """Return the runner, or for a decoder one that times its generation.

    A sweep from before `max_context` goes on timing single calls, as its earlier trials did.
    """
    if info.decoder and info.decoder.max_context:
        return GeneratingRunner(runner, info)
    return runner


class GeneratingRunner(Runner):
    """A runner whose timed calls are the loop's, by the wall clock.

    In the prefill profile, a call gives each row its first token. In the other, its next one.
    """

    def __init__(self, runner: Runner, info: ModelInfo) -> None:
        self.notes = runner.notes
        self.loop = open_loop(runner, info)
        self._runner = runner
        self._model = self.loop.model
        self._inputs: Tensors = {}
        self._profile = PREFILL

    def infer(self, inputs: Mapping[str, Any], profile: int = 0) -> Tensors:
        """Make one plain call."""
        return self._runner.infer_as_timed(dict(inputs), profile)

    infer_as_timed = infer

    def resident(self) -> Resident:
        return self._runner.resident()

    def bind(self, inputs: Tensors, profile: int = 0) -> None:
        """Take the prompts, or the cache, to start from. One call compiles what they need."""
        self._inputs = inputs
        self._profile = profile
        self.time(1)

    def time(self, calls: int) -> Timing:
        """Make at least this many calls."""
        latencies_ms: list[float] = []
        while len(latencies_ms) < calls:
            if self._profile == PREFILL:
                latencies_ms.append(self._first_tokens_ms())
            else:
                latencies_ms += self._next_tokens_ms(calls - len(latencies_ms))
        return Timing(latencies_ms, sum(latencies_ms))

    def close(self) -> None:
        """Close the loop, and then the engine."""
        self.loop.close()
        self._runner.close()

    def _first_tokens_ms(self) -> float:
        start = time.perf_counter()
        self.loop.finish([Request(ids, len(ids) + 1) for ids in self._inputs[IDS].tolist()])
        return 1000 * (time.perf_counter() - start)

    def _next_tokens_ms(self, count: int) -> list[float]:
        """Rows that do not fit in one batch run after each other, and their times add up."""
        rows, most = range(len(self._inputs[IDS])), self.loop.max_rows
        batches = [self._steps_ms(rows[first : first + most], count) for first in rows[::most]]
        return [sum(times) for times in zip(*batches, strict=True)]

    def _steps_ms(self, rows: range, count: int) -> list[float]:
        """Time up to so many steps, from the middle of the answer, where they cost their mean."""
        in_an_answer = self._model.decoder.new_tokens - 1
        steps = min(count + 1, in_an_answer)
        cached = self._model.tuned_prompt + (in_an_answer - steps) // 2
        requests = [self._adopted(row, cached) for row in rows]
        times_ms = []
        for _ in range(steps):
            start = time.perf_counter()
            self.loop.advance()
            times_ms.append(1000 * (time.perf_counter() - start))
        for request in requests:
            request.is_finished = True
        self.loop.advance()  # It waits for a step that had been started ahead.
        return times_ms[1:] or times_ms  # The first also took the caches in.

    def _adopted(self, row: int, cached: int) -> Request:
        model = self._model
        tokens = [int(self._inputs[IDS][row, 0])] * (cached + 1)
        request = Request(tokens, model.tuned_prompt + model.decoder.new_tokens, cached=cached)
        cache = {
            name: self._inputs[name][row : row + 1].take(range(cached), axis)
            for name, axis in model.length_axes.items()
        }
        self.loop.adopt(request, cache)
        return request
