"""Launches group_norm.cu."""

from functools import partial
from pathlib import Path

from routetune.evaluators.kernels import runs
from routetune.evaluators.kernels.base import (
    BLOCK_THREADS,
    PER_THREAD,
    Call,
    Device,
    Launch,
    Place,
    in_turn,
)
from routetune.evaluators.kernels.views import View

SOURCE = Path(__file__).with_name("group_norm.cu")


class GroupNorm(Call, frozen=True, kw_only=True):
    """activation(the norm of x + addend, times `gain`, plus `shift`), with the channels last."""

    written = ("means", "squares", "factors", "terms", "out")
    x: View
    addend: View | None
    """For each channel of each image."""
    groups: int
    epsilon: float
    gain: View
    shift: View
    activation: str
    means: View
    squares: View
    factors: View
    terms: View
    out: View

    def prepare(self, device: Device, place: Place) -> Launch:
        batch, channels = self.factors.shape
        pixels = self.x.size // self.factors.size
        sizes = batch, pixels, channels // PER_THREAD
        of_runs, of_channels = (self.means, self.squares), (self.factors, self.terms)
        given = *of_runs, self.addend, self.gain, self.shift
        numbers = self.epsilon, pixels, channels, channels // self.groups
        kernel, normalize = (
            partial(device.kernel, SOURCE, early=True),
            f"normalize<{self.activation}>",
        )
        by_runs, by_groups = (
            runs.threads(batch, pixels, channels),
            BLOCK_THREADS * batch * self.groups,
        )
        return in_turn(
            kernel("describe_runs", by_runs, self.x, *of_runs, *sizes),
            kernel("describe_groups", by_groups, *given, *of_channels, *numbers),
            kernel(normalize, self.x.size // PER_THREAD, self.x, *of_channels, self.out, *sizes),
        )
