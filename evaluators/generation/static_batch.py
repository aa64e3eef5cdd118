"""A batch on a device, for an engine that updates its cache in place.

Each row's tokens begin at the first slot, and a step writes one more. The mask's length says how
many slots attention reads. It takes only a few values, so that a step is recorded and replayed.
"""

from collections.abc import Callable, Sequence
from itertools import count

from routetune.evaluators.backends.resident import Resident
from routetune.evaluators.generation import capacities
from routetune.evaluators.generation.cache_rows import CacheRows
from routetune.evaluators.generation.device_calls import (
    DeviceCalls,
    Rows,
    chooses_on_device,
    next_tokens,
    prompt_ids,
)
from routetune.evaluators.generation.request import Request
from routetune.evaluators.model.static_cache import StaticCache
from routetune.evaluators.model.steps import Steps
from routetune.evaluators.model.tensors import Array, Tensors


class StaticBatch:
    """Runs a decoder that the `static_cache` rewrite changed."""

    def __init__(self, resident: Resident, model: Steps, form: StaticCache) -> None:
        self.max_rows = model.max_rows
        self._calls = DeviceCalls(resident, model)
        self._memory = resident.memory
        self._model = model.padded_on_the_right()
        self._form = form
        self._cache = CacheRows(self._memory, model, form)
        self._prompt = CacheRows(self._memory, model, form)
        self._rows: dict[Request, int] = {}
        self._bound: tuple[int, int] | None = None
        """The shape of the mask that steps are bound for."""
        self._has_changed = False

    def prefill_count(self, lengths: Sequence[int]) -> int:
        """How many of these prompts to prefill in one call."""
        if not self._form.picks_logits:
            return 1
        return capacities.prefill_count(self._model, lengths)

    def prefill(self, requests: Sequence[Request]) -> Sequence[Array]:
        """Cache each request's first `cached` tokens, and return the last one's logits."""
        rows, length = self._model.min_rows, requests[0].cached
        if len(requests) > 1:
            rows, length = capacities.shared_prefill(self._model)
        else:
            length = capacities.prompt_length(self._model, length)
        # Every row gets the logits at all these positions, and needs those at its own.
        ends = [each.cached - 1 for each in requests]
        positions = ends + [0] * (rows - len(ends)) if len(ends) > 1 else ends
        values = self._model.without_cache(prompt_ids(requests, rows, length), 0, [0] * rows)
        values |= self._form.added_inputs(0, [0] * rows, positions)
        self._prompt.clear(rows)
        cache = self._prompt.tensors
        wait = self._calls.call(values, cache, cache, len(positions), range(len(requests)))
        self._join(requests)
        return wait()

    def adopt(self, request: Request, cache: Tensors) -> None:
        """Take this cache of one row as the request's."""
        self._prompt.clear(self._model.min_rows)
        for name, tensor in self._prompt.tensors.items():
            self._memory.write(tensor.address, self._form.stored(name, cache[name], request.cached))
        self._join([request])

    def start_step(self, requests: Sequence[Request]) -> Callable[[], list[int]]:
        """Queue the next step. Return what waits for its tokens."""
        if not self._is_arranged(requests):
            self._arrange(requests)
        assert self._bound is not None
        rows = {each: self._rows[each] for each in requests}
        return self._calls.start_step(rows, self._inputs(rows, *self._bound))

    def can_run_ahead(self, requests: Sequence[Request]) -> bool:
        """Whether the device chooses all their tokens, and has room for the next."""
        return self._is_arranged(requests) and chooses_on_device(requests)

    def close(self) -> None:
        """Free the caches and the resident engine."""
        self._cache.free()
        self._prompt.free()
        self._calls.close()

    def _inputs(self, rows: Rows, size: int, length: int) -> Tensors:
        ids, cached = next_tokens(rows, size)
        values = self._model.without_cache(ids, length - 1, cached)
        return values | self._form.added_inputs(length - 1, cached, [])

    def _join(self, requests: Sequence[Request]) -> None:
        """Give them the first free rows, with what the prompts' cache holds."""
        self._rows = {each: row for each, row in self._rows.items() if not each.is_finished}
        self._reserve(capacities.rows(self._model, [*self._rows, *requests]))
        for source_row, request in enumerate(requests):
            self._rows[request] = self._free_row()
            self._cache.copy_row(self._rows[request], self._prompt, source_row)
        self._has_changed = True

    def _free_row(self) -> int:
        return next(row for row in count() if row not in self._rows.values())

    def _shape(self, requests: Sequence[Request]) -> tuple[int, int]:
        length = capacities.cache_length(self._model, requests) + 1
        return capacities.rows(self._model, requests), length

    def _is_arranged(self, requests: Sequence[Request]) -> bool:
        if self._bound is None or self._has_changed or self._rows.keys() != set(requests):
            return False
        return all(each.cached < self._bound[1] for each in requests)

    def _arrange(self, requests: Sequence[Request]) -> None:
        """Move the requests into the first rows, and bind a step that holds them."""
        self._rows = {each: self._rows[each] for each in requests}
        size, length = self._shape(requests)
        for request, row in self._rows.items():
            if row >= size:
                self._rows[request] = self._free_row()
                self._cache.copy_row(self._rows[request], self._cache, row)
        self._reserve(size)
        if self._bound != (size, length):
            self._bound = None
            cache = self._cache.first(size)
            self._calls.bind_step(self._inputs(self._rows, size, length), cache, cache)
            self._bound = size, length
        self._has_changed = False

    def _reserve(self, size: int) -> None:
        """Move to a cache that has so many rows, unless the present one does."""
        if size <= self._cache.rows:
            return
        self._bound = None
        larger = CacheRows(self._memory, self._model, self._form)
        larger.clear(max([size, *(row + 1 for row in self._rows.values())]))
        for row in self._rows.values():
            larger.copy_row(row, self._cache, row)
        self._cache.free()
        self._cache = larger
