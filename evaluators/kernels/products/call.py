"""The calls of a product. `x` has a row for each token, and `weight` one for each output."""

from pathlib import Path
from typing import Self

import msgspec

from routetune.evaluators.kernels.base import (
    PER_THREAD,
    Call,
    Device,
    Launch,
    OwnCall,
    Place,
    in_turn,
)
from routetune.evaluators.kernels.views import FP8, View

RESCALE = Path(__file__).with_name("rescale.cu")
FUSED_ACTIVATIONS = ("relu", "tanh_gelu")
"""Those that cuBLASLt has."""


class Product(Call, frozen=True, kw_only=True):
    """activation(alpha × x·weightᵀ + bias + residual), in one launch. All are dense."""

    x: View
    weight: View
    alpha: float = 1.0
    bias: View | None = None
    residual: View | None = None
    activation: str = "none"
    out: View
    factor8: View | None = None
    """What a result in fp8 is multiplied by."""
    scratch: View

    def prepare(self, device: Device, place: Place) -> Launch:
        from routetune.evaluators.kernels.products import cublaslt

        return cublaslt.prepare(self, device, place)

    def quantizing(self, out8: View, factor8: View, *, is_only_reader: bool) -> Self | None:
        """cuBLASLt has one output, and writes fp8 only from fp8."""
        if not is_only_reader or {self.x.dtype, out8.dtype} != {FP8}:
            return None
        return msgspec.structs.replace(self, out=out8, factor8=factor8)


class IntegerProduct(OwnCall, frozen=True, kw_only=True):
    """The same in int8. cuBLASLt has no epilogue for that, so rescale.cu finishes its sums."""

    written = (*OwnCall.written, "sums")
    x: View
    weight: View
    scales: View
    """Of the sums, for each output."""
    bias: View | None
    residual: View | None
    activation: str
    sums: View
    out: View
    scratch: View

    def prepare(self, device: Device, place: Place) -> Launch:
        product = Product(x=self.x, weight=self.weight, out=self.sums, scratch=self.scratch)
        multiply = product.prepare(device, place)
        width, words = self.scales.size // PER_THREAD, self.out.size // PER_THREAD
        name = f"rescale<{self.activation}, {self.type8}>"
        tensors = self.sums, self.scales, self.bias, self.residual, self.out, self.out8
        rescale = device.kernel(RESCALE, name, words, *tensors, self.factor8, width, words)
        return in_turn(multiply, rescale)
