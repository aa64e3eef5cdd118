"""Launches cuDNN's attention."""

from pathlib import Path
from typing import Any

from routetune.evaluators.kernels.base import PER_THREAD, Call, Device, Launch, Place, in_turn
from routetune.evaluators.kernels.views import View

EMPTY_ROWS = Path(__file__).with_name("empty_rows.cu")


class Attention(Call, frozen=True, kw_only=True):
    """Softmax(query·keyᵀ × scale + bias)·value, each as [batch, heads, tokens, depth].

    Keys and values may have fewer heads. Only the last axis need be contiguous.
    """

    query: View
    key: View
    value: View
    scale: float
    bias: View | None
    before: int | None
    after: int | None
    """How many earlier and later keys each query sees. None is all."""
    has_keys: View | None
    """For each of [batch, heads, queries]. Where it is false, the result is zero."""
    out: View
    scratch: View

    def prepare(self, device: Device, place: Place) -> Launch:
        from routetune.evaluators.kernels.cudnn_graph import Graph

        def attend(ops: Any, query: Any, key: Any, value: Any, bias: Any = None) -> Any:
            # The left bound counts the token itself, and the right one does not.
            left = None if self.before is None else self.before + 1
            band = {"diagonal_band_left_bound": left, "diagonal_band_right_bound": self.after}
            options = {"attn_scale": self.scale, "bias": bias, "generate_stats": False}
            return ops.sdpa(query, key, value, **options, **band)[0]

        inputs = [self.query, self.key, self.value, *filter(None, [self.bias])]
        settings = "attention", self.scale, self.before, self.after
        launch = Graph(attend, settings, inputs, self.out, self.scratch).prepare(device, place)
        if self.has_keys is None:
            return launch
        *sizes, depth = self.out.shape
        strides = *self.has_keys.strides, *(each // PER_THREAD for each in self.out.strides[:3])
        tensors, numbers = (self.has_keys, self.out), (*strides, *sizes, depth // PER_THREAD)
        zero = device.kernel(EMPTY_ROWS, "zero_empty_rows", self.has_keys.size, *tensors, *numbers)
        return in_turn(launch, zero)
