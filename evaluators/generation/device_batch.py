"""A batch on a device, for an engine whose cache grows by Concat.

A step reads the cache and writes it out one token longer. One copy then moves that back, less one
slot of padding. So every step has the same shapes and addresses, and the engine,
that copy and the choice of the likeliest tokens are recorded once and replayed.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from routetune.evaluators.backends.arena import Arena, copy_tokens, merged, row_of
from routetune.evaluators.backends.resident import Resident
from routetune.evaluators.generation import capacities
from routetune.evaluators.generation.device_calls import (
    Cache,
    DeviceCalls,
    chooses_on_device,
    next_tokens,
    prompt_ids,
)
from routetune.evaluators.generation.request import Request
from routetune.evaluators.model.steps import Steps
from routetune.evaluators.model.tensors import Array, Tensors


@dataclass(frozen=True)
class _Joining:
    """The cache of a request that has no row yet. Its tokens come first in it."""

    arena: Arena
    cache: Cache


@dataclass(frozen=True)
class _Step:
    """The caches of a step of one shape."""

    rows: int
    capacity: int
    past: Cache
    present: Cache


class DeviceBatch:
    """Runs a decoder that takes padding on a resident engine."""

    def __init__(self, resident: Resident, model: Steps) -> None:
        self.max_rows = model.max_rows
        self._calls = DeviceCalls(resident, model)
        self._memory = resident.memory
        self._model = model
        self._arenas = {role: Arena(self._memory) for role in ("past", "present")}
        self._spare: list[Arena] = []
        self._joining: dict[Request, _Joining] = {}
        self._rows: dict[Request, int] = {}
        self._step: _Step | None = None

    def prefill_count(self, lengths: Sequence[int]) -> int:
        """One: the engine computes every position's logits."""
        return 1

    def prefill(self, requests: Sequence[Request]) -> Sequence[Array]:
        """Cache the request's first `cached` tokens, and return the last one's logits."""
        (request,) = requests
        length = capacities.prompt_length(self._model, request.cached)
        ids = prompt_ids(requests, self._model.min_rows, length)
        present = self._join(request, len(ids), length)
        kept = 1 if self._model.decoder.last_logits_only else length
        wanted = min(kept, request.cached) - 1
        return self._calls.call(self._model.inputs(ids), {}, present, kept, [wanted])()

    def adopt(self, request: Request, cache: Tensors) -> None:
        """Take this cache of one row as the request's."""
        for name, tensor in self._join(request, 1, request.cached).items():
            self._memory.write(tensor.address, cache[name])

    def start_step(self, requests: Sequence[Request]) -> Callable[[], list[int]]:
        """Queue the next step. Return what waits for its tokens."""
        step = self._step if self._is_arranged(requests) else None
        step = step or self._arrange(requests)
        rows = {each: self._rows[each] for each in requests}
        ids, cached = next_tokens(rows, step.rows)
        return self._calls.start_step(rows, self._model.without_cache(ids, step.capacity, cached))

    def can_run_ahead(self, requests: Sequence[Request]) -> bool:
        """Whether the device chooses all their tokens, and has room for the next."""
        return self._is_arranged(requests) and chooses_on_device(requests)

    def close(self) -> None:
        """Free the caches and the resident engine."""
        self._release(list(self._joining))
        for arena in (*self._arenas.values(), *self._spare):
            arena.free()
        self._calls.close()

    def _join(self, request: Request, rows: int, length: int) -> Cache:
        self._release([each for each in self._joining if each.is_finished])
        arena = self._spare.pop() if self._spare else Arena(self._memory)
        self._joining[request] = _Joining(arena, self._place_cache(arena, rows, length))
        return self._joining[request].cache

    def _release(self, requests: Sequence[Request]) -> None:
        self._spare += [self._joining.pop(each).arena for each in requests]

    def _is_arranged(self, requests: Sequence[Request]) -> bool:
        if self._step is None or self._rows.keys() != set(requests):
            return False
        return all(each.cached <= self._step.capacity for each in requests)

    def _arrange(self, requests: Sequence[Request]) -> _Step:
        """Give each request a row. Those that have one keep it, unless the shape must change."""
        count = capacities.rows(self._model, requests)
        capacity = capacities.cache_length(self._model, requests)
        staying = {each: self._rows[each] for each in requests if each in self._rows}
        step = self._step
        if step is None or (count, capacity) != (step.rows, step.capacity):
            self._step = None
            past = self._place_cache(self._arenas["past"], count, capacity)
            for row, (request, old_row) in enumerate(staying.items()):
                assert step is not None
                start = self._model.first_slot(step.capacity + 1, request.cached)
                self._fill_row(past, row, step.present, old_row, start, request.cached)
            staying = {request: row for row, request in enumerate(staying)}
            step = self._step = self._bind(past, count, capacity)
        free_rows = (row for row in range(count) if row not in staying.values())
        for request in requests:
            if request not in staying:
                staying[request] = next(free_rows)
                source = self._joining[request].cache
                self._fill_row(step.past, staying[request], source, 0, 0, request.cached)
        self._rows = staying
        self._release(list(self._joining))
        return step

    def _fill_row(
        self, past: Cache, row: int, source: Cache, source_row: int, start: int, count: int
    ) -> None:
        for name, axis in self._model.length_axes.items():
            target = row_of(past[name], row)
            self._memory.zero(target)  # A mask does not hide a NaN that an earlier request left.
            place = self._model.first_slot(target.shape[axis], count)
            given = row_of(source[name], source_row)
            self._memory.copy(copy_tokens(target, given, axis, start, count, place))

    def _bind(self, past: Cache, count: int, capacity: int) -> _Step:
        present = self._place_cache(self._arenas["present"], count, capacity + 1)
        values = self._model.without_cache(np.zeros((count, 1), np.int64), capacity, [0] * count)
        axes = self._model.length_axes.items()
        start = self._model.first_slot(capacity + 1, capacity)
        copies = list(
            merged(copy_tokens(past[n], present[n], a, start, capacity, 0) for n, a in axes)
        )

        def carry_over() -> None:
            for copy in copies:
                self._memory.copy(copy)

        self._calls.bind_step(values, past, present, carry_over)
        return _Step(count, capacity, past, present)

    def _place_cache(self, arena: Arena, rows: int, length: int) -> Cache:
        shapes = self._model.cache_shapes(rows, length)
        return arena.place({n: (shape, self._model.specs[n].dtype) for n, shape in shapes.items()})
