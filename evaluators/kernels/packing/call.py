"""The calls that only packed tokens need. layout.py says what a row's three numbers are."""

from dataclasses import replace
from pathlib import Path

from routetune.evaluators.kernels.attention.call import sdpa_options
from routetune.evaluators.kernels.base import PER_THREAD, Call, Device, Launch, Place
from routetune.evaluators.kernels.views import View

SOURCE = Path(__file__).with_name("rows.cu")


class Lookup(Call, frozen=True, kw_only=True):
    """table[indices] + addend. All are dense."""

    table: View
    indices: View
    addend: View | None
    out: View

    def prepare(self, device: Device, place: Place) -> Launch:
        rows, width = self.table.shape
        words = self.out.size // PER_THREAD
        tensors = self.table, self.indices, self.addend, self.out
        return device.kernel(SOURCE, "look_up", words, *tensors, rows, width // PER_THREAD, words)


class RowSums(Call, frozen=True, kw_only=True):
    """The sum of each row's real tokens."""

    x: View
    starts: View
    lengths: View
    real: View
    out: View

    def prepare(self, device: Device, place: Place) -> Launch:
        width, words = self.out.shape[-1] // PER_THREAD, self.out.size // PER_THREAD
        tensors = self.x, self.starts, self.lengths, self.real, self.out
        return device.kernel(SOURCE, "sum_rows", words, *tensors, width, words)


class Offsets(Call, frozen=True, kw_only=True):
    """Writes what cuDNN reads of each row, once for all the blocks."""

    written = ("query", "key", "value", "out", "key_lengths")
    starts: View
    lengths: View
    real: View
    strides: tuple[int, ...]
    """From one token to the next, in the tensors that the next four are the offsets of."""
    query: View
    key: View
    value: View
    out: View
    key_lengths: View

    def prepare(self, device: Device, place: Place) -> Launch:
        rows = self.key_lengths.size
        given = self.starts, self.lengths, self.real
        found = self.query, self.key, self.value, self.out, self.key_lengths
        return device.kernel(SOURCE, "find_offsets", rows + 1, *given, *found, *self.strides, rows)


class PackedAttention(Call, frozen=True, kw_only=True):
    """Attention within each row. The query, key, value and result are [1, tokens, heads, depth]."""

    query: View
    key: View
    value: View
    scale: float
    longest: int
    """The most tokens in a row."""
    bias: View | None
    """[1, heads, longest, longest], by the tokens' places in their row."""
    before: int | None
    after: int | None
    """How many earlier and later keys each query sees. None is all."""
    query_lengths: View
    key_lengths: View
    query_offsets: View
    key_offsets: View
    value_offsets: View
    out_offsets: View
    out: View
    scratch: View

    def prepare(self, device: Device, place: Place) -> Launch:
        from routetune.evaluators.kernels.cudnn_graph import Graph

        options = sdpa_options(self.scale, self.before, self.after, has_lengths=True)
        q, k, v, out = map(self._as_if_padded, (self.query, self.key, self.value, self.out))
        inputs = {"q": q, "k": k, "v": v} | ({"bias": self.bias} if self.bias else {})
        inputs |= {"seq_len_q": self.query_lengths, "seq_len_kv": self.key_lengths}
        offsets = {
            "q": self.query_offsets,
            "k": self.key_offsets,
            "v": self.value_offsets,
            "out": self.out_offsets,
        }
        return Graph("sdpa", inputs, options, out, self.scratch, offsets).prepare(device, place)

    def _as_if_padded(self, view: View) -> View:
        """cuDNN is told of [rows, heads, longest, depth], and finds each row by its offset."""
        (_, _, heads, depth), (_, token, head, _) = view.shape, view.strides
        shape = self.key_lengths.size, heads, self.longest, depth
        return replace(view, shape=shape, strides=(self.longest * token, head, token, 1))
