"""Launches gate.cu."""

from pathlib import Path

from routetune.evaluators.kernels.base import PER_THREAD, Device, Launch, OwnCall, Place
from routetune.evaluators.kernels.views import View

SOURCE = Path(__file__).with_name("gate.cu")


class Gate(OwnCall, frozen=True, kw_only=True):
    """activation(gate) × value. The two are matrices, whose rows may lie apart."""

    gate: View
    value: View
    activation: str
    out: View

    def prepare(self, device: Device, place: Place) -> Launch:
        sizes = self.gate.strides[0], self.value.strides[0], self.gate.shape[1], self.out.size
        words = [size // PER_THREAD for size in sizes]
        name = f"gated<{self.activation}, {self.type8}>"
        tensors = self.gate, self.value, self.out, self.out8
        return device.kernel(SOURCE, name, words[-1], *tensors, self.factor8, *words)
