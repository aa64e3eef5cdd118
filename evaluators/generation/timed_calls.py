"""Times a decoder by the scheduler that generates with it."""

import time

from routetune.evaluators.backends.results import Timing
from routetune.evaluators.generation.request import Request
from routetune.evaluators.generation.scheduler import Scheduler
from routetune.evaluators.model.steps import IDS, PREFILL
from routetune.evaluators.model.tensors import Tensors


class TimedCalls:
    """A scheduler's calls, by the wall clock.

    In the prefill profile, a call gives each row its first token. In the other, its next one.
    """

    def __init__(self, scheduler: Scheduler, inputs: Tensors, profile: int) -> None:
        """`inputs` has the prompts, or the cache, to start from."""
        self._scheduler = scheduler
        self._model = scheduler.model
        self._inputs = inputs
        self._profile = profile

    def time(self, calls: int) -> Timing:
        """Make at least this many calls."""
        latencies_ms: list[float] = []
        while len(latencies_ms) < calls:
            if self._profile == PREFILL:
                latencies_ms.append(self._first_tokens_ms())
            else:
                latencies_ms += self._next_tokens_ms(calls - len(latencies_ms))
        return Timing(latencies_ms, sum(latencies_ms))

    def _first_tokens_ms(self) -> float:
        """Each prompt is computed whole, as one that was never seen is."""
        start = time.perf_counter()
        prompts = self._inputs[IDS].tolist()
        self._scheduler.finish([Request(ids, len(ids) + 1, shares=False) for ids in prompts])
        return 1000 * (time.perf_counter() - start)

    def _next_tokens_ms(self, count: int) -> list[float]:
        """Rows that do not fit in one batch run after each other, and their times add up."""
        rows, most = range(len(self._inputs[IDS])), self._scheduler.max_rows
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
            self._scheduler.advance()
            times_ms.append(1000 * (time.perf_counter() - start))
        for request in requests:
            request.is_finished = True
        self._scheduler.advance()  # It waits for a step that had been started ahead.
        return times_ms[1:] or times_ms  # The first also took the caches in.

    def _adopted(self, row: int, cached: int) -> Request:
        model = self._model
        tokens = [int(self._inputs[IDS][row, 0])] * (cached + 1)
        request = Request(tokens, model.tuned_prompt + model.decoder.new_tokens, cached=cached)
        cache = {
            name: self._inputs[name][row : row + 1].take(range(cached), axis)
            for name, axis in model.length_axes.items()
        }
        self._scheduler.adopt(request, cache)
        return request
