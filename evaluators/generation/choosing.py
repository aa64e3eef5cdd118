"""Has a device choose the tokens of a batch, each row under its own request's settings."""

from collections.abc import Mapping
from itertools import chain

import numpy as np

from routetune.evaluators.backends.resident import Choice, DeviceTensor, Launch, Memory, allocated
from routetune.evaluators.generation.request import Request
from routetune.evaluators.generation.rules import Ruled
from routetune.evaluators.generation.sampling import Drawer
from routetune.evaluators.kernels.choice import SETTINGS, scratch_bytes
from routetune.evaluators.kernels.draw import Draw
from routetune.evaluators.model.tensors import Array

__all__ = ["SETTINGS", "DeviceSampler", "chooses_on_device"]
_NO_DRAW = Draw(0, 0, 0, 0)


def chooses_on_device(request: Request) -> bool:
    """False if its sampler must see the logits."""
    sampler = request.sampler
    if isinstance(sampler, Ruled) and sampler.needs_only_a_tally:
        sampler = sampler.inner
    return sampler is None or isinstance(sampler, Drawer)


class DeviceSampler:
    """A request with penalties has a tally of its tokens on the device.

    The device counts each token that it chooses, so the next step need not wait for the host.
    """

    def __init__(self, memory: Memory, vocabulary: int, max_rows: int) -> None:
        self._memory, self._vocabulary, self._max_rows = memory, vocabulary, max_rows
        self._tallies = allocated(memory, np.uint32, max_rows, vocabulary)
        self._scratch = allocated(memory, np.uint8, scratch_bytes(max_rows, vocabulary))
        self._slots: dict[Request, int] = {}
        self._counted: dict[int, int] = {}
        """By its slot: how many tokens a tally has, once the queued steps have run."""

    def bind(self, logits: DeviceTensor, settings: DeviceTensor, ids: DeviceTensor) -> Launch:
        """Return what queues the choice. Call this before a capture, and that within it."""
        return self._memory.chooser(Choice(logits, settings, self._tallies, self._scratch, ids))

    def settings(self, rows: Mapping[Request, tuple[int, int]], count: int) -> Array:
        """The table for the next launch. This uses up a random number of each request.

        Each has its row, and the number of tokens before the one to choose.
        """
        table = np.zeros(count, SETTINGS)
        draws: dict[int, Draw] = {}
        for request, (row, length) in rows.items():
            if isinstance(sampler := request.sampler, Ruled):
                slot = self._tally_of(request, sampler, length, rows)
                forced = sampler.forced(length)
                banned = sampler.banned_flags(length)
                rules = *sampler.penalties, slot + 1, banned, 0 if forced is None else forced + 1
                table[row] = *_NO_DRAW, *rules, 0
                sampler = sampler.inner if forced is None else None
            if isinstance(sampler, Drawer):
                draws[row] = sampler.next_draw()
        # A row begins with its draw. One write of them all takes a third of the time.
        numbers = np.fromiter(chain(*draws.values()), np.float32).reshape(-1, len(_NO_DRAW))
        table.view(np.float32).reshape(count, -1)[list(draws), : len(_NO_DRAW)] = numbers
        return table

    def close(self) -> None:
        self._slots.clear()
        for tensor in (self._tallies, self._scratch):
            self._memory.free(tensor.address)

    def _tally_of(
        self, request: Request, ruled: Ruled, length: int, rows: Mapping[Request, object]
    ) -> int:
        """Its slot. The host writes a tally only where the device has not kept count."""
        if request not in self._slots:
            is_full = len(self._slots) == self._max_rows
            idle = [each for each in self._slots if each not in rows]
            for each in idle if is_full else [each for each in idle if each.is_finished]:
                del self._counted[self._slots.pop(each)]
            self._slots[request] = min(set(range(self._max_rows)).difference(self._counted))
        slot = self._slots[request]
        if self._counted.get(slot) != length:
            assert len(request.tokens) == length, "its last token is still on the device"
            tally = ruled.tally(self._vocabulary)
            self._memory.write(self._tallies.address + slot * tally.nbytes, tally)
        self._counted[slot] = length + 1
        return slot
