"""Pages of a decoder's cache in a GPU's memory."""

from collections.abc import Sequence

import numpy as np

from routetune.evaluators.backends.resident import DeviceTensor, Memory
from routetune.evaluators.kernels.paged.call import PIECE
from routetune.evaluators.kernels.paged.form import DecoderForm
from routetune.evaluators.model.paged_cache import PAGE_TOKENS
from routetune.evaluators.model.tensors import Array, Tensors

_HALF = np.dtype(np.float16)


class Pool:
    """Pages by their numbers. Memory is taken a slab at a time, as higher numbers are met."""

    def __init__(self, memory: Memory, form: DecoderForm, slab_pages: int) -> None:
        self._memory, self._form, self._slab_pages = memory, form, slab_pages
        self._addresses = np.zeros(0, np.int64)
        self._grow()

    def addresses(self, pages: Sequence[int]) -> Array:
        numbers = np.array(pages, np.intp)
        while numbers.max(initial=0) >= len(self._addresses):
            self._grow()
        return self._addresses[numbers]

    def write(self, pages: Sequence[int], cache: Tensors) -> None:
        """Fill pages from the model's own cache of one row, as [heads, tokens, depth]."""
        form, tokens = self._form, cache[self._form.pasts[0]].shape[1]
        whole = np.zeros((len(form.pasts), form.heads, len(pages) * PAGE_TOKENS, form.depth), _HALF)
        for part, name in zip(whole, form.pasts, strict=True):
            part[:, :tokens] = cache[name]
        layers, heads, _, pieces, *_ = form.page_shape
        cut = whole.reshape(layers, 2, heads, len(pages), PAGE_TOKENS, pieces, PIECE)
        ordered = cut.transpose(3, 0, 2, 1, 5, 4, 6)
        for address, page in zip(self.addresses(pages).tolist(), ordered, strict=True):
            self._memory.write(address, page)

    def read(self, pages: Sequence[int]) -> Tensors:
        """The other way round."""
        form = self._form
        tensors = (
            DeviceTensor(each, form.page_shape, _HALF) for each in self.addresses(pages).tolist()
        )
        cut = np.stack([self._memory.read(each)() for each in tensors])
        whole = cut.transpose(1, 3, 2, 0, 5, 4, 6)
        parts = whole.reshape(len(form.pasts), form.heads, -1, form.depth)
        return dict(zip(form.pasts, parts, strict=True))

    def close(self) -> None:
        for address in self._addresses[:: self._slab_pages].tolist():
            self._memory.free(address)
        self._addresses = self._addresses[:0]

    def _grow(self) -> None:
        start = self._memory.allocate(self._slab_pages * self._form.page_bytes)
        added = start + self._form.page_bytes * np.arange(self._slab_pages)
        self._addresses = np.concatenate([self._addresses, added])
