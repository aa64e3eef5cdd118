"""Launches norm.cu."""

from pathlib import Path

from routetune.evaluators.kernels.base import LANES, PER_THREAD, Device, Launch, OwnCall, Place
from routetune.evaluators.kernels.views import View

SOURCE = Path(__file__).with_name("norm.cu")
WIDEST = 4096
"""A warp holds a row in its registers."""
_FEW_WORDS = 3
_FEW_THREADS = 768
"""For each multiprocessor. More would not fit at once with the weights in their registers too."""


class Norm(OwnCall, frozen=True, kw_only=True):
    """The norm of x + residual over the last axis, times `gain`, plus `shift`. All are dense."""

    written = (*OwnCall.written, "summed")
    x: View
    residual: View | None
    gain: View
    shift: View | None
    epsilon: float
    centres: bool
    summed: View | None
    """x + residual, where something else reads that too."""
    out: View

    def prepare(self, device: Device, place: Place) -> Launch:
        width = self.out.shape[-1]
        rows = self.out.size // width
        lanes = _lanes(width // PER_THREAD)
        has_room = width <= _FEW_WORDS * lanes * PER_THREAD
        preloads = has_room and lanes * rows <= _FEW_THREADS * device.multiprocessors
        switches = f"{self.centres}, {preloads}".lower()
        name = f"add_norm<{width}, {lanes}, {switches}, {self.type8}>"
        tensors = self.x, self.residual, self.gain, self.shift, self.summed, self.out, self.out8
        numbers = self.factor8, self.epsilon, rows
        return device.kernel(SOURCE, name, lanes * rows, *tensors, *numbers, early=True)


def _lanes(words: int) -> int:
    """How many share a row: the fewest that need hold only a few words each."""
    fewer = (LANES // 8, LANES // 4, LANES // 2)
    return next((lanes for lanes in fewer if words <= _FEW_WORDS * lanes), LANES)
