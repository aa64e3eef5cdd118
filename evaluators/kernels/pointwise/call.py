"""Launches pointwise.cu."""

import math
from pathlib import Path

from routetune.evaluators.kernels.base import PER_THREAD, Call, Device, Launch, Place
from routetune.evaluators.kernels.views import FP16, View

SOURCE = Path(__file__).with_name("pointwise.cu")
TYPES = {FP16: "Half", "float32": "float"}


class Pointwise(Call, frozen=True, kw_only=True):
    """Writes each value of a formula, densely."""

    formula: str
    """A term of pointwise.cu."""
    sources: tuple[View, ...]
    """What its `Read`s count through."""
    out: View

    @property
    def reads(self) -> list[str]:
        return [view.buffer for view in self.sources]

    def prepare(self, device: Device, place: Place) -> Launch:
        abreast = math.gcd(self.out.size, PER_THREAD)
        types = ", ".join(TYPES[view.dtype] for view in (self.out, *self.sources))
        name = f"pointwise<{self.formula}, {abreast}, {types}>"
        threads = self.out.size // abreast
        return device.kernel(SOURCE, name, threads, threads, self.out, *self.sources, early=True)
