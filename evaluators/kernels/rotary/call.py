"""Launches rotary.cu."""

from pathlib import Path

from routetune.evaluators.kernels.base import PER_THREAD, Call, Device, Launch, Place
from routetune.evaluators.kernels.views import View

SOURCE = Path(__file__).with_name("rotary.cu")


class Rotary(Call, frozen=True, kw_only=True):
    """x × cos + rotate_half(x) × sin. All have four axes, and the two tables the same strides."""

    x: View
    cos: View
    sin: View
    out: View

    def prepare(self, device: Device, place: Place) -> Launch:
        *sizes, depth = self.out.shape
        strides = (stride // PER_THREAD for stride in (*self.x.strides[:3], *self.cos.strides[:3]))
        tensors, pair = (self.x, self.cos, self.sin, self.out), 2 * PER_THREAD
        threads = self.out.size // pair
        return device.kernel(SOURCE, "rotate", threads, *tensors, *strides, *sizes, depth // pair)
