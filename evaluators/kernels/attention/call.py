"""Launches cuDNN's attention, and the small kernels around it."""

import math
from pathlib import Path
from typing import Any

from routetune.evaluators.kernels.base import (
    LANES,
    PER_THREAD,
    Call,
    Device,
    Launch,
    OwnCall,
    Place,
    in_turn,
)
from routetune.evaluators.kernels.views import View

COMPLETE = Path(__file__).with_name("complete.cu")
LENGTHS = Path(__file__).with_name("lengths.cu")
_WORDS_EACH = 4


def sdpa_options(
    scale: float, before: int | None, after: int | None, has_lengths: bool
) -> dict[str, Any]:
    """In cuDNN's terms, whose left bound counts the token itself. The right one does not."""
    return {
        "attn_scale": scale,
        "diagonal_band_left_bound": None if before is None else before + 1,
        "diagonal_band_right_bound": after,
        "use_padding_mask": has_lengths,
        "generate_stats": False,
    }


class Lengths(Call, frozen=True, kw_only=True):
    """Reads a bias as a length for each row and a band, once for all the blocks that share it."""

    written = ("lengths", "is_plain")
    bias: View
    """Broadcast to [batch, 1, queries, keys]."""
    before: int | None
    after: int | None
    lengths: View
    is_plain: View
    """For each row and query, whether its bias says no more."""

    def prepare(self, device: Device, place: Place) -> Launch:
        batch, _, queries, keys = self.bias.shape
        band = (queries + keys if side is None else side for side in (self.before, self.after))
        tensors = self.bias, self.lengths, self.is_plain
        numbers = *self.bias.strides[::2], batch, queries, keys, *band
        return device.kernel(LENGTHS, "find_lengths", LANES * batch * queries, *tensors, *numbers)


class Attention(OwnCall, frozen=True, kw_only=True):
    """Softmax(query·keyᵀ × scale + bias)·value, each as [batch, heads, tokens, depth].

    Keys and values may have fewer heads. Only the last axis need be contiguous.
    """

    query: View
    key: View
    value: View
    scale: float
    bias: View | None = None
    before: int | None = None
    after: int | None = None
    """How many earlier and later keys each query sees. None is all."""
    query_lengths: View | None = None
    key_lengths: View | None = None
    is_plain: View | None = None
    """With these, from `Lengths`, the bias is read only for the queries that are not plain."""
    has_keys: View | None = None
    """For each of [batch, heads, queries]. Where it is false, the result is zero."""
    out: View
    scratch: View

    def prepare(self, device: Device, place: Place) -> Launch:
        attend = self._by_cudnn(device, place)
        is_complete = not (self.is_plain or self.has_keys or self.out8)
        return attend if is_complete else in_turn(attend, self._completing(device))

    def _by_cudnn(self, device: Device, place: Place) -> Launch:
        from routetune.evaluators.kernels.cudnn_graph import Graph

        options = sdpa_options(self.scale, self.before, self.after, self.is_plain is not None)
        lengths = {"seq_len_q": self.query_lengths, "seq_len_kv": self.key_lengths}
        masks = lengths if self.is_plain else {"bias": self.bias}
        inputs = {"q": self.query, "k": self.key, "v": self.value}
        inputs |= {name: view for name, view in masks.items() if view}
        return Graph("sdpa", inputs, options, self.out, self.scratch).prepare(device, place)

    def _completing(self, device: Device) -> Launch:
        (batch, heads, queries, depth), (_, key_heads, keys, _) = self.query.shape, self.key.shape
        views, bias, has_keys = (
            (self.query, self.key, self.value, self.out),
            self.bias,
            self.has_keys,
        )
        numbers = (
            *(bias.broadcast(bias.shape).strides[::2] if bias else (0, 0)),
            *(has_keys.strides if has_keys else (0, 0, 0)),
            *(stride // PER_THREAD for view in views for stride in view.strides[:3]),
            *(batch, queries, keys, heads // key_heads, depth // PER_THREAD),
        )
        tensors = self.is_plain, bias, has_keys, *views, self.out8, self.factor8
        words = self.out.shape[3] // PER_THREAD
        each = math.gcd(heads * words, _WORDS_EACH)
        name = f"complete<{heads}, {words}, {each}, {self.type8}>"
        threads = self.out.size // PER_THREAD // each
        return device.kernel(COMPLETE, name, threads, *tensors, self.scale, *numbers, early=True)
