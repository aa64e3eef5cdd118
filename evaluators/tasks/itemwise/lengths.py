"""Pads a caller's own ids and mask to the ladder, where the sweep saw that this is exact."""

from collections.abc import Callable, Mapping
from functools import lru_cache
from typing import Any

import numpy as np

from routetune.evaluators.backends.joined import as_arrays
from routetune.evaluators.data.raw.tokenizing import IDS
from routetune.evaluators.model.specs import ModelInfo
from routetune.evaluators.model.tensors import Array, Tensors
from routetune.evaluators.tasks.itemwise import ladder

_Shape = tuple[int, ...]


class Lengths:
    """Makes calls of any rows and tokens at the smallest step that holds them."""

    def __init__(self, info: ModelInfo, infer: Callable[[Mapping[str, Any]], Tensors]) -> None:
        self._info, self._infer = info, infer
        self._names = ladder.like_ids(info.profile)
        self._adds_rows = set(info.row_inputs) == set(self._names)
        self._steps = [
            (profile, [step for step in info.ladder if ladder.shapes_at(profile, *step)])
            for profile in info.profiles
        ]
        self._step_for = lru_cache(4096)(self._step)

    def infer(self, inputs: Mapping[str, Any]) -> Tensors:
        """The outputs have the shapes that they would have without the padding."""
        shape = inputs[IDS].shape
        step = self._step_for(shape)
        if step == shape or any(inputs[name].shape != shape for name in self._names):
            return self._infer(inputs)
        arrays = as_arrays(inputs)
        outputs = self._infer(arrays | {name: _padded(arrays[name], step) for name in self._names})
        rows = shape[0] if shape[0] < step[0] else None
        axes = self._info.token_axes
        return {name: _cut(value, axes[name], rows, shape[1]) for name, value in outputs.items()}

    def _step(self, shape: _Shape) -> _Shape:
        """Rows are added only if they are independent. A shape out of range stays as it is."""
        rows, tokens = shape
        steps = [
            step
            for profile, own in self._steps
            if rows and tokens and profile.holds(IDS, shape)
            for step in own
            if step[1] >= tokens and (step[0] >= rows if self._adds_rows else step[0] == rows)
        ]
        return min(steps, key=lambda step: step[0] * step[1], default=shape)


def _padded(value: Array, shape: _Shape) -> Array:
    padded = np.zeros(shape, value.dtype)
    padded[: len(value), : value.shape[1]] = value
    padded[len(value) :] = padded[0]
    return padded


def _cut(value: Array, token_axes: tuple[int, ...], rows: int | None, tokens: int) -> Array:
    own = [slice(tokens if axis in token_axes else None) for axis in range(value.ndim)]
    return np.array((value[:rows] if rows else value)[tuple(own)])
