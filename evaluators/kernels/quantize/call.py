"""Launches quantize.cu."""

from pathlib import Path

from routetune.evaluators.kernels.base import PER_THREAD, Device, Launch, OwnCall, Place
from routetune.evaluators.kernels.views import View

SOURCE = Path(__file__).with_name("quantize.cu")


class Quantize(OwnCall, frozen=True, kw_only=True):
    """Writes x, which is dense, in 8 bits."""

    x: View

    def prepare(self, device: Device, place: Place) -> Launch:
        name, words = f"quantize<{self.type8}>", self.x.size // PER_THREAD
        return device.kernel(SOURCE, name, words, self.x, self.out8, self.factor8, words)
