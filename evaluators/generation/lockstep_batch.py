"""A batch in the host's memory, for a decoder that has no mask over its own tokens."""

from collections.abc import Callable, Sequence

import numpy as np

from routetune.evaluators.generation.batch import Prefill
from routetune.evaluators.generation.host_batch import HostRows
from routetune.evaluators.generation.request import Request
from routetune.evaluators.model.steps import Steps
from routetune.evaluators.model.tensors import Tensors


class LockstepBatch(HostRows):
    """Its rows begin together, and so have equal lengths. Each leaves when it ends."""

    def __init__(
        self, prefill: Prefill, call: Callable[[Tensors], Tensors], model: Steps, max_rows: int
    ) -> None:
        super().__init__(prefill, model, max_rows)
        self._call = call

    def adopt(self, request: Request, cache: Tensors) -> None:
        """A new batch begins, so the last one's cache is freed."""
        super().adopt(request, cache)
        self._cache = {}

    def start_step(self, requests: Sequence[Request]) -> Callable[[], list[int]]:
        """Make the whole step. What it returns only picks the tokens."""
        if self._joining:
            self._stack(list(requests))
        for request in [each for each in self._rows if each not in requests]:
            self._drop(self._rows.index(request))
        ids = np.array([[each.tokens[each.cached]] for each in self._rows])
        outputs = self._call(self._model.inputs(ids, self._cache))
        self._cache |= self._model.next_cache(outputs)  # The encoder's part stays as it is.
        logits = dict(zip(self._rows, outputs[self._model.decoder.logits][:, -1], strict=True))
        return lambda: [each.choose(logits[each]) for each in requests]

    def _stack(self, requests: list[Request]) -> None:
        caches = [self._joining[each] for each in requests]
        self._rows, self._joining = requests, {}
        self._cache = stacked(caches)

    def _drop(self, place: int) -> None:
        """The last row takes its place, so that no other is copied."""
        self._rows[place] = self._rows[-1]
        self._rows.pop()
        for name, value in self._cache.items():
            value[place] = value[-1]
            self._cache[name] = value[:-1]


def stacked(caches: Sequence[Tensors]) -> Tensors:
    """One cache of all these rows, which it uses up. Sources and masks are padded with zeros."""
    if len(caches) == 1:
        return caches[0]
    whole = {}
    for name in list(caches[0]):
        rows = [cache.pop(name)[0] for cache in caches]
        shape = np.max([row.shape for row in rows], axis=0)
        whole[name] = np.zeros((len(rows), *shape), rows[0].dtype)
        for place, row in enumerate(rows):
            whole[name][place][tuple(map(slice, row.shape))] = row
    return whole
