"""Launches move.cu."""

from pathlib import Path

from routetune.evaluators.kernels.base import BLOCK_THREADS, PER_THREAD, Call, Device, Launch, Place
from routetune.evaluators.kernels.views import FP16, View

SOURCE = Path(__file__).with_name("move.cu")
TYPES = {FP16: "Half", "float32": "float"}


class Move(Call, frozen=True, kw_only=True):
    """Writes x densely, in the type of `out`."""

    x: View
    out: View

    def prepare(self, device: Device, place: Place) -> Launch:
        runs = (f"Run<{size}, {stride}>" for size, stride in reversed(self.x.runs))
        name = f"move<{', '.join([TYPES[self.x.dtype], TYPES[self.out.dtype], *runs])}>"
        blocks = -(-self.out.size // (BLOCK_THREADS * PER_THREAD))
        return device.kernel(SOURCE, name, blocks * BLOCK_THREADS, self.x, self.out, self.out.size)
