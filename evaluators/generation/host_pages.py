"""Runs a decoder that the `paged_cache` rewrite changed, with its pages in the host's memory."""

from collections.abc import Iterator, Sequence

import numpy as np

from routetune.evaluators.backends.resident import HostResident
from routetune.evaluators.generation.paged_scheduler import Span, Wait
from routetune.evaluators.model.paged_cache import PAGE_TOKENS, PagedCache, pages_for
from routetune.evaluators.model.steps import Steps
from routetune.evaluators.model.tensors import Array, Tensors


class HostPages:
    """A `PagedRunner`. A call's rows have equal numbers of new tokens, so a step makes several.

    Each chunk of a prompt has its own. The answers share one, unless their lengths are far apart.
    """

    # A CPU is as efficient with so many tokens as with more, and they take it under a second.
    chunk_tokens = 256

    def __init__(
        self,
        resident: HostResident,
        model: Steps,
        form: PagedCache,
        *,
        pages: int,
        max_rows: int,
        pages_of_a_call: int,
    ) -> None:
        """One more call costs as much as reading `pages_of_a_call` more pages."""
        self.max_rows = max_rows
        self._model = model
        self._form = form
        self._pages_of_a_call = pages_of_a_call
        self._rows_of_a_call = max_rows if model.has_open_batch else model.max_rows
        # The system gives memory only to the pages that are written.
        self._pools = {
            name: np.zeros((pages, form.heads, PAGE_TOKENS, form.depths[name]), dtype)
            for name, dtype in form.dtypes.items()
        }
        blocks = {name: pool.reshape(-1, *pool.shape[2:]) for name, pool in self._pools.items()}
        presents = {present: blocks[past] for past, present in model.decoder.cache.items()}
        self._call = resident.keeping(blocks | presents)
        shape = max(max_rows, model.min_rows), 1, model.decoder.vocabulary
        self._logits = np.empty(shape, model.decoder.logits_dtype)

    def start(self, spans: Sequence[Span]) -> Wait:
        """Make the whole step at once."""
        self._clear([span.pages[-1] for span in spans if _opens_a_page(span)])
        tokens = {}
        for rows in self._calls(spans):
            for span, logits in zip(rows, self._logits_after(rows), strict=False):
                if span.is_last:
                    tokens[span.request] = span.request.pick(logits)
        return lambda: tokens

    def can_run_ahead(self) -> bool:
        """Never: the host has only itself to wait for."""
        return False

    def write(self, pages: Sequence[int], cache: Tensors) -> None:
        """Fill pages from the model's own cache of one row."""
        for name, pool in self._pools.items():
            heads, tokens, depth = cache[name][0].shape
            padded = np.pad(cache[name][0], ((0, 0), (0, -tokens % PAGE_TOKENS), (0, 0)))
            pool[list(pages)] = padded.reshape(heads, -1, PAGE_TOKENS, depth).swapaxes(0, 1)

    def close(self) -> None:
        """Free the pages."""
        self.__dict__.pop("_call", None)
        self._pools = {}

    def _clear(self, pages: Sequence[int]) -> None:
        """A mask does not hide a NaN that an earlier request left."""
        for pool in self._pools.values() if pages else ():
            for page in pages:
                pool[page] = 0

    def _calls(self, spans: Sequence[Span]) -> Iterator[list[Span]]:
        """A call reads as many pages for each row as for its longest."""
        steps = sorted((s for s in spans if s.end - s.start == 1), key=lambda s: -s.start)
        most = self._rows_of_a_call if self._model.decoder.takes_padding else 1
        rows: list[Span] = []
        for place, span in enumerate(steps):
            padding = len(rows[0].pages) - len(span.pages) if rows else 0
            if len(rows) == most or padding * (len(steps) - place) > self._pages_of_a_call:
                yield rows
                rows = []
            rows.append(span)
        yield from filter(None, [rows, *([span] for span in spans if span not in steps)])

    def _logits_after(self, spans: Sequence[Span]) -> Array:
        model, heads, new = self._model, self._form.heads, spans[0].end - spans[0].start
        rows = [*spans, *[spans[0]] * (model.min_rows - len(spans))]
        cached = [span.start for span in rows]
        old = max(cached)
        ids = np.array([span.request.tokens[span.start : span.end] for span in rows])
        width = pages_for(old + new)
        table = np.array([[*s.pages, *[s.pages[0]] * (width - len(s.pages))] for s in rows])
        blocks = table[:, None] * heads + np.arange(heads)[:, None]
        first = [model.first_slot(old, count) for count in cached]
        added = self._form.added_inputs(blocks, cached, first, new, range(new - 1, new))
        logits = self._logits[: len(rows)]
        self._call(model.without_cache(ids, old, cached) | added, {model.decoder.logits: logits})
        return logits[:, 0]


def _opens_a_page(span: Span) -> bool:
    """Whether its last page is new, and will have slots that it does not write."""
    return span.end % PAGE_TOKENS > 0 and pages_for(span.end) > pages_for(span.start)
