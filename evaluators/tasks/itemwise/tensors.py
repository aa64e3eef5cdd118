"""A caller's own tensors as rows, for a model whose rows are independent."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from routetune.evaluators.backends.dlpack import DeviceArray
from routetune.evaluators.backends.joined import Joined, filled
from routetune.evaluators.errors import ModelError
from routetune.evaluators.kernels.packing.layout import MOST_ROWS
from routetune.evaluators.model.specs import ModelInfo
from routetune.evaluators.model.tensors import Array, Tensors
from routetune.evaluators.tasks.itemwise.batcher import Batcher
from routetune.evaluators.tasks.itemwise.feed import Feed
from routetune.evaluators.tasks.itemwise.request import Request, Row

_MOST_COMPARED_BYTES = 4096
"""Requests share a batch if their other inputs are equal. Larger ones are not compared."""


class TensorFeed(Feed):
    """A row's `values` are all the inputs of a call, with as many rows as its `count`."""

    def shapes(self, row: Row) -> dict[str, tuple[int, ...]]:
        return {name: row.values[name].shape[1:] for name in self.info.row_inputs}

    def tensors(self, rows: Sequence[Row], tokens: int) -> dict[str, Any]:
        names = self.info.row_inputs if rows[1:] else ()
        joined = {name: Joined.of(*(row.values[name] for row in rows)) for name in names}
        return {**rows[0].values, **joined}

    def split(self, outputs: Tensors, rows: Sequence[Row], size: int) -> list[Tensors]:
        """Each part is a copy, so that no caller holds another's rows."""
        if rows[0].count == size:
            return [outputs]
        if wrong := [name for name, value in outputs.items() if value.shape[:1] != (size,)]:
            raise ModelError(f"'{wrong[0]}' has no row for each row of these inputs. Check them.")
        ends = np.cumsum([row.count for row in rows]).tolist()
        return [
            {name: value[end - row.count : end].copy() for name, value in outputs.items()}
            for row, end in zip(rows, ends, strict=True)
        ]


def with_any_rows(info: ModelInfo) -> ModelInfo:
    """The model as the batches see it, where the engine takes any rows and needs no ladder."""
    profile = info.profile
    most = {name: (MOST_ROWS, *profile.max[name][1:]) for name in info.row_inputs}
    return replace(info, profiles=(replace(profile, max={**profile.max, **most}),), ladder=())


def whole_row(names: Sequence[str], tensors: Tensors) -> Row | None:
    """All of a call's checked inputs. None unless those named have one number of rows, and any."""
    counts = {tensors[name].shape[:1] for name in names}
    if len(counts) != 1 or counts & {(), (0,)}:
        return None
    return Row(tensors, count=tensors[names[0]].shape[0])


def request(batcher: Batcher, whole: Row) -> Request[Tensors]:
    """Ask for a call's outputs, in as many pieces as the engine needs."""
    names, tensors = batcher.info.row_inputs, whole.values
    kind = tuple(v.shape[1:] if n in names else _identity(v) for n, v in sorted(tensors.items()))
    size = batcher.most_rows(whole)
    rows = [
        Row(
            tensors | {name: tensors[name][start : start + size] for name in names},
            kind,
            count=min(size, whole.count - start),
        )
        for start in range(0, whole.count, size)
    ]
    asked = Request(batcher, [rows], len(rows), lambda row, outputs: outputs, _joined)
    asked.is_quick = True
    return asked


def padded_on_device(batcher: Batcher, inputs: dict[str, Any]) -> tuple[dict[str, Any], int | None]:
    """Inputs on a GPU with their rows filled up to the ladder's, and then how many they had."""
    names = batcher.info.row_inputs
    whole = whole_row(names, inputs)
    if whole is None or (size := batcher.shape(whole.count, whole)[0]) == whole.count:
        return inputs, None
    return inputs | {name: filled(inputs[name], size) for name in names}, whole.count


def without_padding(outputs: dict[str, Any], rows: int | None) -> dict[str, Any]:
    """The outputs for what `padded_on_device` returned."""
    for name, output in outputs.items() if rows else ():
        if isinstance(output, DeviceArray):
            output.keep_rows(rows or 0)
        else:
            outputs[name] = output[:rows]
    return outputs


def _identity(value: Array) -> object:
    return (value.shape, value.tobytes()) if value.nbytes <= _MOST_COMPARED_BYTES else object()


def _joined(pieces: list[Tensors]) -> Tensors:
    first, *rest = pieces
    return {n: np.concatenate([each[n] for each in pieces]) for n in first} if rest else first
