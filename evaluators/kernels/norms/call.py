"""Launches norm.cu."""

from pathlib import Path

from routetune.evaluators.kernels.base import LANES, Device, Launch, OwnCall, Place
from routetune.evaluators.kernels.views import View

SOURCE = Path(__file__).with_name("norm.cu")
WIDEST = 4096
"""A warp holds a row in its registers."""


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
        name = f"add_norm<{width}, {str(self.centres).lower()}, {self.type8}>"
        tensors = self.x, self.residual, self.gain, self.shift, self.summed, self.out, self.out8
        numbers = self.factor8, self.epsilon, rows
        return device.kernel(SOURCE, name, LANES * rows, *tensors, *numbers)
