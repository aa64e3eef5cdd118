"""A batch whose cache is in the host's memory, and just as long as its longest row."""

from collections.abc import Callable, Sequence

import numpy as np

from routetune.evaluators.generation.batch import Prefill
from routetune.evaluators.generation.request import Request
from routetune.evaluators.model.steps import DECODE, PREFILL, Steps
from routetune.evaluators.model.tensors import Array, Tensors

Call = Callable[[Tensors, int], Tensors]
"""Runs an engine on inputs, in the profile of that number. The outputs are the caller's."""


def prefill_by(call: Call, model: Steps) -> Prefill:
    """The prefill of a decoder that reads its own prompt."""

    def prefill(request: Request) -> tuple[Array, Tensors]:
        ids = np.array([request.tokens[: request.cached]] * model.min_rows)
        cache = None
        for start in range(0, request.cached, model.longest_prefill):
            chunk = np.ascontiguousarray(ids[:, start : start + model.longest_prefill])
            outputs = call(model.inputs(chunk, cache), PREFILL)
            cache = model.next_cache(outputs)
        return outputs[model.decoder.logits][0, -1], model.next_cache(outputs)

    return prefill


class HostRows:
    """A batch that adopts each prompt's cache from a call of its own. The host picks its tokens."""

    def __init__(self, prefill: Prefill, model: Steps, max_rows: int) -> None:
        self.max_rows = max_rows
        self._prefill = prefill
        self._model = model
        self._rows: list[Request] = []
        self._cache: Tensors = {}
        self._joining: dict[Request, Tensors] = {}

    def prefill_count(self, lengths: Sequence[int]) -> int:
        """One."""
        return 1

    def prefill(self, requests: Sequence[Request]) -> Sequence[Array]:
        """Cache the request's first `cached` tokens, and return the last one's logits."""
        (request,) = requests
        logits, cache = self._prefill(request)
        self.adopt(request, cache)
        return [logits]

    def can_run_ahead(self, requests: Sequence[Request]) -> bool:
        """Never: the next step needs the tokens that the host picks."""
        return False

    def adopt(self, request: Request, cache: Tensors) -> None:
        """Take this cache of one row as the request's."""
        self._joining = {each: own for each, own in self._joining.items() if not each.is_finished}
        self._joining[request] = cache

    def close(self) -> None:
        """Free the caches."""
        self._rows, self._cache, self._joining = [], {}, {}


class HostBatch(HostRows):
    """Hands each step's outputs to the next as they are. Only a join or a leave copies them."""

    def __init__(self, prefill: Prefill, call: Call, model: Steps, max_rows: int) -> None:
        super().__init__(prefill, model, max_rows)
        self._call = call

    def start_step(self, requests: Sequence[Request]) -> Callable[[], list[int]]:
        """Make the whole step. What it returns only picks the tokens."""
        if requests != self._rows:
            self._arrange(requests)
        rows = self._filled(requests)
        ids = np.array([[each.tokens[each.cached]] for each in rows])
        inputs = self._model.inputs(ids, self._cache, [each.cached for each in rows])
        outputs = self._call(inputs, DECODE)
        self._cache = self._model.next_cache(outputs)
        logits = outputs[self._model.decoder.logits]
        return lambda: [each.choose(logits[row, -1]) for row, each in enumerate(requests)]

    def _filled(self, requests: Sequence[Request]) -> list[Request]:
        """The first is repeated for an engine that needs more rows."""
        return [*requests, *[requests[0]] * (self._model.min_rows - len(requests))]

    def _arrange(self, requests: Sequence[Request]) -> None:
        rows = self._filled(requests)
        is_as_it_came = len(rows) == 1 and rows[0] in self._joining
        self._cache = self._joining[rows[0]] if is_as_it_came else self._padded(rows)
        self._rows = list(requests)
        self._joining = {}

    def _padded(self, rows: Sequence[Request]) -> Tensors:
        cache = self._model.empty_cache(len(rows), max(each.cached for each in rows))
        for row, request in enumerate(rows):
            source = self._joining.get(request, self._cache)
            source_row = 0 if request in self._joining else self._rows.index(request)
            for name, padded in cache.items():
                own = self._model.own_tokens(name, source[name], request.cached)
                self._model.own_tokens(name, padded, request.cached)[row] = own[source_row]
        return cache
