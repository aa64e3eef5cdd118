"""Launches product.cu for a few rows, and cuBLASLt over the same weights for more."""

from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from routetune.evaluators.kernels.base import (
    LANES,
    PER_THREAD,
    Call,
    Device,
    Launch,
    Place,
    in_turn,
)
from routetune.evaluators.kernels.norms.call import Norm
from routetune.evaluators.kernels.products.call import FUSED_ACTIVATIONS, Product
from routetune.evaluators.kernels.views import FP16, View

PRODUCT, UNPACK, FINISH = (
    Path(__file__).with_name(f"{name}.cu") for name in ("product", "unpack", "finish")
)
MOST_ROWS = {16: 32, 8: 64, 4: 64}
"""By the weights' bits. Above so many rows, cuBLASLt is faster."""
_TILE = 8
# The tilings were timed as whole steps on an H200. Timed alone, a kernel finds its weights in the
# cache, and overlaps no other. Up to so many outputs, the smallest blocks all run at once:
_ONE_WAVE = 2048
_MANY_WAVES = 16384
_RESIDENT_WARPS = 16


class Tiling(NamedTuple):
    """As product.cu names them."""

    row_tiles: int
    tiles: int
    warps: int
    at_once: int
    resident: int


class FewRows(Call, frozen=True, kw_only=True):
    """activation(alpha × norm(x)·weightᵀ + bias) + residual. `Layer` says more. All are dense."""

    written = (*Call.written, "normed", "unpacked", "sums")
    x: View
    gain: View | None
    epsilon: float
    weight: View
    bits: int
    scales: View | None
    alpha: float
    bias: View | None
    activation: str
    is_gated: bool
    residual: View | None
    out: View
    normed: View | None
    unpacked: View | None
    sums: View | None
    scratch: View | None
    """These four are for cuBLASLt's way. Without this one, the rows are few."""

    @property
    def depth(self) -> int:
        return self.weight.shape[1] * (2 if self.bits == 4 else 1)

    @property
    def rows(self) -> int:
        return self.x.size // self.depth

    def prepare(self, device: Device, place: Place) -> Launch:
        if self.scratch is None:
            return self._in_one_kernel(device, self._tiling())
        return in_turn(*self._by_library(device, place, self.scratch))

    def _tiling(self) -> Tiling:
        """The warps set the order of a sum, so their number must not depend on the rows."""
        width = self.out.size // self.rows
        warps = 4 if width >= _MANY_WAVES else 8
        if self.rows > _TILE:
            return Tiling(2, 2, warps, 2, _RESIDENT_WARPS // warps)
        tiles = 2 if width > _ONE_WAVE else 1
        if self.bits < 16:
            return Tiling(1, tiles, warps, 2, _RESIDENT_WARPS // warps)
        if self.is_gated or tiles == 1:
            return Tiling(1, 1, warps, 4, _RESIDENT_WARPS * 3 // 2 // warps)
        return Tiling(1, tiles, warps, 4, _RESIDENT_WARPS // warps)

    def _in_one_kernel(self, device: Device, tiling: Tiling) -> Launch:
        width, block = self.out.size // self.rows, tiling.warps * LANES
        blocks = -(-width // (tiling.tiles * _TILE)) * -(-self.rows // (tiling.row_tiles * _TILE))
        sharing = self.depth // (self.scales.shape[1] if self.scales else 1)
        out_type = "unsigned short" if self.out.dtype == FP16 else "float"
        form = self.bits, self.depth, sharing, bool(self.gain), self.is_gated, self.activation
        name = _named("product", *form, out_type, *tiling)
        tensors = self.x, self.gain, self.weight, self.scales, self.bias, self.residual, self.out
        numbers = self.alpha, self.epsilon, self.rows, width
        return device.kernel(
            PRODUCT, name, blocks * block, *tensors, *numbers, block=block, early=True
        )

    def _by_library(self, device: Device, place: Place, scratch: View) -> Iterator[Launch]:
        if self.normed and self.gain:
            norm = Norm(
                x=self.x,
                gain=self.gain,
                epsilon=self.epsilon,
                centres=False,
                out=self.normed,
                residual=None,
                shift=None,
                summed=None,
            )
            yield norm.prepare(device, place)
        if self.unpacked and self.scales:
            pieces = self.unpacked.size // PER_THREAD
            arguments = self.weight, self.scales, self.unpacked, pieces // self.scales.size, pieces
            yield device.kernel(UNPACK, _named("unpack", self.bits), pieces, *arguments)
        product = Product(
            x=self.normed or self.x,
            weight=self.unpacked or self.weight,
            alpha=self.alpha,
            bias=self.bias,
            residual=None if self.sums else self.residual,
            activation="none" if self.sums else self.activation,
            out=self.sums or self.out,
            scratch=scratch,
        )
        yield product.prepare(device, place)
        if self.sums:
            name, words = (
                _named("finish", self.activation, self.is_gated),
                self.out.size // PER_THREAD,
            )
            tensors = self.sums, self.residual, self.out
            yield device.kernel(FINISH, name, words, *tensors, words // self.rows, words)


def needs_finishing(activation: str, is_gated: bool, residual: View | None) -> bool:
    """Whether cuBLASLt lacks the epilogue. It adds a residual before an activation."""
    return is_gated or activation not in (("none",) if residual else ("none", *FUSED_ACTIVATIONS))


def _named(kernel: str, *parameters: object) -> str:
    return f"{kernel}<{', '.join(str(each).lower() for each in parameters)}>"
