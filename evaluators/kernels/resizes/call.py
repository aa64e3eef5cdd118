"""Launches resize.cu."""

from pathlib import Path

from routetune.evaluators.kernels.base import PER_THREAD, Call, Device, Launch, Place
from routetune.evaluators.kernels.views import View

SOURCE = Path(__file__).with_name("resize.cu")


class Resize(Call, frozen=True, kw_only=True):
    """activation(x, resized bilinearly, + residual). All are dense, with the channels last."""

    x: View
    extent: tuple[int, ...]
    """The result's height and width."""
    grid: tuple[float, ...]
    """Down and then across: the step between outputs, and the first one's place, in inputs."""
    residual: View | None
    activation: str
    out: View

    def prepare(self, device: Device, place: Place) -> Launch:
        *sizes, channels = self.x.shape
        numbers = *self.grid, *sizes, *self.extent, channels // PER_THREAD
        name, tensors = f"resize<{self.activation}>", (self.x, self.residual, self.out)
        threads = self.out.size // PER_THREAD
        return device.kernel(SOURCE, name, threads, *tensors, *numbers, early=True)
