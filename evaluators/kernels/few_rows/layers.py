"""Makes the call of a layer, for any number of rows."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, Protocol

import numpy as np

from routetune.evaluators.kernels.base import LIBRARY_SCRATCH_BYTES
from routetune.evaluators.kernels.few_rows.call import MOST_ROWS, FewRows, needs_finishing
from routetune.evaluators.kernels.few_rows.weights import Weight
from routetune.evaluators.kernels.views import FP16, View
from routetune.evaluators.model.tensors import Array

__all__ = ["Layer", "Weight", "lowered"]


class Buffers(Protocol):
    """The part of a `Lowering` that gives out memory."""

    def constant(self, array: Array, dtype: Any = FP16) -> View: ...

    def temporary(self, dtype: str, *shape: int) -> View: ...


@dataclass(frozen=True, eq=False)
class Layer:
    """activation(norm(x)·weightᵀ + bias)."""

    weight: Weight
    bias: Array | None = None
    gain: Array | None = None
    """That of an RMSNorm, if there is one."""
    epsilon: float = 0.0
    activation: str = "none"
    is_gated: bool = False
    """Whether only the first half of the outputs is activated, and multiplies the second."""

    @cached_property
    def stored(self) -> Array:
        return self.weight.stored()


def lowered(
    layer: Layer, buffers: Buffers, x: View, out: View, residual: View | None = None
) -> FewRows:
    """The call that writes the layer's result, plus the residual. All three are dense."""
    weight, gain, alpha = layer.weight, layer.gain, 1.0
    outputs, depth = weight.matrix.shape
    rows = x.size // depth
    if gain is not None:  # A power of two changes no digit.
        gain = np.asarray(gain, np.float32)
        alpha = 2.0 ** int(np.frexp(np.abs(gain).max())[1])
        gain = gain / alpha

    def for_many(is_needed: bool, dtype: str, *shape: int) -> View | None:
        is_many = rows > MOST_ROWS[weight.bits]
        return buffers.temporary(dtype, *shape) if is_needed and is_many else None

    return FewRows(
        x=x,
        gain=None if gain is None else buffers.constant(gain),
        epsilon=float(layer.epsilon),
        weight=buffers.constant(layer.stored, layer.stored.dtype),
        bits=weight.bits,
        scales=None if weight.scales is None else buffers.constant(weight.scales),
        alpha=alpha,
        bias=None if layer.bias is None else buffers.constant(layer.bias, out.dtype),
        activation=layer.activation,
        is_gated=layer.is_gated,
        residual=residual,
        out=out,
        normed=for_many(gain is not None, FP16, rows, depth),
        unpacked=for_many(weight.bits < 16, FP16, outputs, depth),
        sums=for_many(
            needs_finishing(layer.activation, layer.is_gated, residual), FP16, rows, outputs
        ),
        scratch=for_many(True, "uint8", LIBRARY_SCRATCH_BYTES),
    )
