"""One request on a device, for a decoder that takes no padding.

Its cache has just the request's length, so each step has new shapes and none is replayed. The
cache goes to the device once. After that each step writes it to the other of two places there.
"""

from collections.abc import Callable, Sequence

import numpy as np

from routetune.evaluators.backends.arena import Arena
from routetune.evaluators.backends.resident import Resident
from routetune.evaluators.generation.batch import AdoptingBatch, Prefill
from routetune.evaluators.generation.device_calls import Cache, DeviceCalls
from routetune.evaluators.generation.request import Request
from routetune.evaluators.model.steps import Steps
from routetune.evaluators.model.tensors import Tensors


class UnpaddedBatch(AdoptingBatch):
    """Runs one request at a time on a resident engine."""

    def __init__(self, prefill: Prefill, resident: Resident, model: Steps, profile: int) -> None:
        """Steps are made in the profile of that number."""
        super().__init__(prefill, model, 1)
        self._calls = DeviceCalls(resident, model)
        self._memory = resident.memory
        self._profile = profile
        self._constant, self._past, self._present = (Arena(self._memory) for _ in range(3))
        self._cache: Cache = {}

    def adopt(self, request: Request, cache: Tensors) -> None:
        """Take this cache as the request's, with room for the whole of its answer."""
        axes = self._model.length_axes
        self._cache = self._constant.place(
            {name: (value.shape, value.dtype) for name, value in cache.items() if name not in axes}
        )
        for arena in (self._present, self._past):
            self._place(arena, cache, request.length)
        self._cache |= self._place(self._past, cache, request.cached)
        for name, tensor in self._cache.items():
            self._memory.write(tensor.address, cache[name])

    def start_step(self, requests: Sequence[Request]) -> Callable[[], list[int]]:
        """Queue the next step. Return what waits for its token."""
        (request,) = requests
        cached = request.cached
        values = self._model.without_cache(np.array([[request.tokens[cached]]]), cached, [cached])
        present = self._place(self._present, self._cache, cached + 1)
        wait = self._calls.call(values, self._cache, present, 1, [0], self._profile)
        self._cache = self._cache | present
        self._past, self._present = self._present, self._past
        return lambda: [request.choose(wait()[0])]

    def close(self) -> None:
        """Free the cache and the resident engine."""
        for arena in (self._constant, self._past, self._present):
            arena.free()
        self._calls.close()

    def _place(self, arena: Arena, like: Tensors | Cache, length: int) -> Cache:
        layout = {}
        for name, axis in self._model.length_axes.items():
            shape = like[name].shape
            layout[name] = (*shape[:axis], length, *shape[axis + 1 :]), like[name].dtype
        return arena.place(layout)
