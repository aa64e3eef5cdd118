"""Reads what an encoder computes beside its tokens, from the values that the probes found."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import onnx_ir as ir

from routetune.evaluators.errors import RouteFailure
from routetune.evaluators.kernels.attention.masks import band_of
from routetune.evaluators.kernels.packing import layout
from routetune.evaluators.kernels.packing.probes import PAD_IDS, RIGHT_PADDED, Probes
from routetune.evaluators.model import graph
from routetune.evaluators.model.dependencies import operands
from routetune.evaluators.model.tensors import Array
from routetune.evaluators.passes.attention.scores import HIDDEN_BELOW, Mask


class Beside:
    """Each question is put to every batch of the probes, and to one row of the longest."""

    def __init__(self, probes: Probes, live: set[ir.Value], masks: Sequence[Mask], longest: int):
        self._probes, self._longest = probes, longest
        by_token = {v for v in probes.beside & live if len(probes.token_axes(v)) == 1}
        wanted = by_token | {each.value for each in masks if each.value in probes.beside}
        plain = [each for each in wanted if each and self._follows_from_positions(each)]
        self._long = probes.in_one_row(plain, longest)
        self._are_real = [batch[probes.mask] != 0 for batch in probes.batches]

    def table(self, value: ir.Value) -> Array | None:
        """[longest, ...], if at a real token the value depends on the token's column alone."""
        if value not in self._long:
            return self._looked_up(value)
        if not self._has_plain_axes(value):
            return None
        table: Array = self._by_token(value, self._long[value])[0]
        for found, is_real in self._in_each_batch(value):
            if not np.array_equal(found[is_real], table[is_real.nonzero()[1]]):
                return None
        return table

    def is_zero_at_padding(self, value: ir.Value) -> bool:
        if value not in self._long or not self._has_plain_axes(value):
            return False
        return not any(found[~is_real].any() for found, is_real in self._in_each_batch(value))

    def is_one(self, value: ir.Value) -> bool:
        """At every real token."""
        return (table := self.table(value)) is not None and bool((table == 1).all())

    def counted_from(self, value: ir.Value) -> int | None:
        """The padding's id, if the value is each token's position as RoBERTa counts it."""
        probes = self._probes
        if value in probes.beside and probes.reads[value] == {probes.ids}:
            for pad_id in PAD_IDS:
                expected = (layout.counted(each[probes.ids], pad_id) for each in probes.batches)
                if all(map(np.array_equal, probes.values[value], expected)):
                    return pad_id
        return None

    def hiding(self, masks: Sequence[Mask], name: str) -> tuple[dict[str, Any], Array | None]:
        """The band and the bias of attention whose masks hide the padding from every query."""
        if not masks or any(each.value not in self._long for each in masks):
            raise RouteFailure(f"it cannot be packed: '{name}' has no plain mask of the padding")
        long = _sum(masks, [self._long[m.value] for m in masks if m.value], 1, self._longest)
        is_plain = not long.any()
        for number, is_real in enumerate(self._are_real[: None if is_plain else RIGHT_PADDED]):
            values = [self._probes.values[m.value][number] for m in masks if m.value]
            rows, tokens = is_real.shape
            expected = np.where(is_real[:, None, None], long[..., :tokens, :tokens], -np.inf)
            agrees = _sum(masks, values, rows, tokens) == expected
            if not (agrees | ~is_real[:, None, :, None]).all():
                raise RouteFailure(f"it cannot be packed: '{name}' does not just hide the padding")
        band = (None, None) if is_plain else band_of(long, self._longest, self._longest)
        if band is None:
            return {}, long.clip(np.finfo(np.float16).min).astype(np.float16)
        sides = zip(("before", "after"), band, strict=True)
        return {side: count for side, count in sides if count is not None}, None

    def _looked_up(self, value: ir.Value) -> Array | None:
        """RoBERTa looks up its segments by its positions, and they are then all the first."""
        node = graph.producer(value, "Gather")
        rows = graph.weights(node.inputs[0]) if node and not graph.attribute(node, "axis") else None
        indices = node.inputs[1] if node else None
        places = self.table(indices) if indices and indices in self._long else None
        return None if rows is None or places is None else rows[places].reshape(len(places), -1)

    def _follows_from_positions(self, value: ir.Value) -> bool:
        """Whether it reads no input but the mask, and the ids only to count positions."""
        probes, node = self._probes, value.producer()
        if probes.reads.get(value, set()) <= {probes.mask}:
            return True
        given = list(operands(node)) if node else []
        is_counted = (self.counted_from(each) is not None for each in given)
        are_plain = (
            a or self._follows_from_positions(b) for a, b in zip(is_counted, given, strict=True)
        )
        return bool(given) and all(are_plain)

    def _has_plain_axes(self, value: ir.Value) -> bool:
        """Whether it has one axis of just the tokens, and at most a first one of just the rows."""
        dims = self._probes.dims(value)
        open_dims = [dim for dim in dims if dim.is_open]
        are_plain = all(dim.size == 1 and dim.by_rows != dim.by_tokens for dim in open_dims)
        has_tokens = len(self._probes.token_axes(value)) == 1
        return are_plain and has_tokens and not any(dim.by_rows for dim in dims[1:])

    def _by_token(self, value: ir.Value, array: Array) -> Array:
        """As [rows or one, tokens, all else]."""
        dims, (axis,) = self._probes.dims(value), self._probes.token_axes(value)
        array, axis = (array, axis) if dims[0].by_rows else (array[None], axis + 1)
        return np.moveaxis(array, axis, 1).reshape(len(array), array.shape[axis], -1)

    def _in_each_batch(self, value: ir.Value) -> Iterator[tuple[Array, Array]]:
        for array, is_real in zip(self._probes.values[value], self._are_real, strict=True):
            found = self._by_token(value, array)
            yield np.broadcast_to(found, (*is_real.shape, found.shape[-1])), is_real


def _sum(masks: Sequence[Mask], values: Sequence[Array], rows: int, tokens: int) -> Array:
    """What is added to the scores, with four axes, and minus infinity for any hidden key."""
    total = np.zeros((rows, 1, tokens, tokens), np.float32)
    for mask, value in zip(masks, values, strict=True):
        term = np.where(value, *mask.fills) if mask.fills else value
        total = total + np.where(term < HIDDEN_BELOW, -np.inf, term).astype(np.float32)
    return total


def freeze(model: ir.Model, probes: Probes) -> None:
    """Make constants of what follows from fixed sizes alone, such as attention's scale."""
    for node in list(model.graph):
        for value in filter(probes.is_fixed, node.outputs):
            constant = graph.Writer(node, f"fixed{value.index()}").constant(probes.values[value][0])
            value.replace_all_uses_with(constant)
