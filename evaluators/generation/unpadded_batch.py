"""Requests of one length on a device, for a decoder that takes no padding.

Its cache has just their length, so each step has new shapes and none is replayed. The
cache goes to the device once. After that each step writes it to the other of two places there.
"""

from collections.abc import Callable, Sequence

import numpy as np

from routetune.evaluators.backends.arena import Arena
from routetune.evaluators.backends.resident import Resident
from routetune.evaluators.generation import capacities
from routetune.evaluators.generation.batch import Prefill
from routetune.evaluators.generation.device_calls import Cache, DeviceCalls
from routetune.evaluators.generation.host_batch import HostRows
from routetune.evaluators.generation.lockstep_batch import stacked
from routetune.evaluators.generation.request import Request
from routetune.evaluators.model.steps import Steps
from routetune.evaluators.model.tensors import Tensors


class UnpaddedBatch(HostRows):
    """Its rows begin together on a resident engine. One that ends idles until all have."""

    def __init__(
        self, prefill: Prefill, resident: Resident, model: Steps, profile: int, max_rows: int = 1
    ) -> None:
        """Steps are made in the profile of that number."""
        super().__init__(prefill, model, max_rows)
        self._calls = DeviceCalls(resident, model)
        self._memory = resident.memory
        self._profile = profile
        self._constant, self._past, self._present = (Arena(self._memory) for _ in range(3))
        self._placed: Cache = {}

    def start_step(self, requests: Sequence[Request]) -> Callable[[], list[int]]:
        """Queue the next step. Return what waits for its tokens."""
        if requests[0] in self._joining:
            self._upload(requests)
        cached, count = requests[0].cached, len(self._rows)
        ids = np.array([each.tokens[: cached + 1][-1:] for each in self._rows])
        values = self._model.without_cache(ids, cached, [cached] * count)
        present = self._place(self._present, self._placed, cached + 1)
        wait = self._calls.call(values, self._placed, present, 1, [0] * count, self._profile)
        self._placed = self._placed | present
        self._past, self._present = self._present, self._past
        places = [self._rows.index(each) for each in requests]
        return lambda: list(map(Request.choose, requests, np.array(wait())[places]))

    def close(self) -> None:
        """Free the cache and the resident engine."""
        super().close()
        for arena in (self._constant, self._past, self._present):
            arena.free()
        self._calls.close()

    def _upload(self, requests: Sequence[Request]) -> None:
        """Each number of rows is compiled, so the first is repeated up to a power of two."""
        spare = capacities.power_of_two(len(requests), self.max_rows) - len(requests)
        self._rows = [*requests, *[requests[0]] * spare]
        cache, axes = stacked([dict(self._joining[r]) for r in self._rows]), self._model.length_axes
        self._joining = {}
        self._placed = self._constant.place(
            {name: (value.shape, value.dtype) for name, value in cache.items() if name not in axes}
        )
        for arena in (self._present, self._past):
            self._place(arena, cache, max(each.length for each in requests))
        self._placed |= self._place(self._past, cache, requests[0].cached)
        for name, tensor in self._placed.items():
            self._memory.write(tensor.address, cache[name])

    def _place(self, arena: Arena, like: Tensors | Cache, length: int) -> Cache:
        layout = {}
        for name, axis in self._model.length_axes.items():
            shape = like[name].shape
            layout[name] = (*shape[:axis], length, *shape[axis + 1 :]), like[name].dtype
        return arena.place(layout)
