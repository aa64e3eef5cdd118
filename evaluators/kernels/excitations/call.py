"""Launches excite.cu."""

from pathlib import Path

from routetune.evaluators.kernels import runs
from routetune.evaluators.kernels.base import (
    LANES,
    PER_THREAD,
    Call,
    Device,
    Launch,
    Place,
    in_turn,
)
from routetune.evaluators.kernels.views import View

SOURCE = Path(__file__).with_name("excite.cu")


class Excitation(Call, frozen=True, kw_only=True):
    """x × gate(second layer(activation(first layer(x's mean over its pixels)))). All are dense.

    The channels are last. Both weights have a row for each hidden value.
    """

    written = ("sums", "hidden", "out")
    x: View
    first_weight: View
    first_bias: View
    activation: str
    second_weight: View
    second_bias: View
    gate: str
    sums: View
    """[batch, runs of pixels, channels]."""
    hidden: View
    out: View

    def prepare(self, device: Device, place: Place) -> Launch:
        (batch, _, channels), width = self.sums.shape, self.first_bias.size
        pixels = self.x.size // (batch * channels)
        sizes, threads = (
            (batch, pixels, channels // PER_THREAD),
            runs.threads(batch, pixels, channels),
        )
        first = self.sums, self.first_weight, self.first_bias, self.hidden
        second = self.x, self.hidden, self.second_weight, self.second_bias, self.out
        narrow, excite = f"narrow<{self.activation}>", f"excite<{self.gate}>"
        return in_turn(
            device.kernel(SOURCE, "squeeze", threads, self.x, self.sums, *sizes, early=True),
            device.kernel(SOURCE, narrow, LANES * batch * width, *first, *sizes, width, early=True),
            device.kernel(SOURCE, excite, threads, *second, *sizes, width, early=True),
        )
