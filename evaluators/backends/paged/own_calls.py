"""Makes one of a decoder's own calls, with its cache as inputs and outputs, on a paged engine."""

from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from routetune.evaluators.backends.paged.pool import Pool
from routetune.evaluators.backends.paged.step_inputs import Row
from routetune.evaluators.errors import InputsRefused
from routetune.evaluators.kernels.paged.call import LOGITS
from routetune.evaluators.model.paged_cache import PAGE_TOKENS, pages_for
from routetune.evaluators.model.static_cache import LENGTH_AXIS, present_of
from routetune.evaluators.model.steps import IDS, MASK, POSITIONS
from routetune.evaluators.model.tensors import Array, Tensors

if TYPE_CHECKING:
    from routetune.evaluators.backends.paged.runner import DecoderRunner


class OwnCalls:
    """It runs row by row, and leaves masked tokens out. Their outputs are zero."""

    def __init__(self, runner: "DecoderRunner", given: Tensors) -> None:
        self._runner, self._given, form = runner, given, runner.form
        for name, limit in ((IDS, form.vocabulary), (POSITIONS, form.context)):
            if ((given[name] < 0) | (given[name] >= limit)).any():
                raise InputsRefused(f"'{name}' must be from 0 to {limit - 1}")
        rows, new = given[IDS].shape
        self._old = given[form.pasts[0]].shape[LENGTH_AXIS]
        self._mask = given.get(MASK, np.ones((rows, self._old + new))) != 0
        sizes = {given[name].shape[:3] for name in form.pasts} - {(rows, form.heads, self._old)}
        is_whole = self._mask.shape == (rows, self._old + new) and self._old + new <= form.context
        if sizes or not is_whole or given[POSITIONS].shape != (rows, new):
            raise InputsRefused("the tokens, their positions, the mask and the cache do not agree")
        self._pool = Pool(runner.memory, form, pages_for(self._old + new))

    def outputs(self) -> Tensors:
        form, shape = self._runner.form, self._given[IDS].shape
        logits = np.zeros((*shape, form.vocabulary), np.float32)
        grown = (0, 0), (0, 0), (0, shape[1]), (0, 0)
        caches = {name: np.pad(self._given[name], grown) for name in form.pasts}
        for row, mask in enumerate(self._mask):
            self._run(row, mask, logits[row], {name: each[row] for name, each in caches.items()})
        return {LOGITS: logits} | {present_of(name): each for name, each in caches.items()}

    def close(self) -> None:
        self._pool.close()

    def _run(self, row: int, mask: Array, logits: Array, cache: Tensors) -> None:
        runner, pool = self._runner, self._pool
        old, new = np.flatnonzero(mask[: self._old]), np.flatnonzero(mask[self._old :])
        if not len(new):
            return
        pages = range(pages_for(len(old) + len(new)))
        pool.write(pages[: pages_for(len(old))], {n: each[:, old] for n, each in cache.items()})
        for start in range(0, len(new), runner.max_rows):
            own = new[start : start + runner.max_rows]
            ids, positions = (self._given[name][row, own].tolist() for name in (IDS, POSITIONS))
            runner.queue([Row(ids, len(old) + start, pages, positions)], pool, keeps_all=True)
            wanted = replace(runner.logits, shape=(len(own), runner.logits.shape[1]))
            logits[own] = runner.memory.read(wanted)()[:, : logits.shape[1]]
        first, slot = divmod(len(old), PAGE_TOKENS)
        for name, written in pool.read(pages[first:]).items():
            cache[name][:, self._old + new] = written[:, slot : slot + len(new)]
