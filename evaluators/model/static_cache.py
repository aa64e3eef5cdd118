"""The inputs of an engine whose cache is updated in place. This loads no runtime.

Each past input has room for the new tokens too, and its present output is the same memory.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from routetune.configs.values import Shapes
from routetune.evaluators.model.specs import Profile
from routetune.evaluators.model.steps import IDS, MASK
from routetune.evaluators.model.tensors import Array, Tensors

WRITE_INDICES = "write_indices"
"""For each row, the slot of the cache that its first new token goes to."""
LOGITS_INDICES = "logits_indices"
"""Which new tokens to compute logits for. A step leaves it empty, which stands for the first.

A model that keeps only the last position's logits has no such input.
"""
OLD_SLOTS = "old_slots"
"""Only its length is read: that of the mask, less the new tokens."""
LENGTH_AXIS = 2  # TensorRT updates only [batch, heads, slots, depth] in place.
_ALIGNED_SLOTS = 64


def is_past(name: str) -> bool:
    """Whether a decoder's input is part of its cache."""
    return name.startswith("past")


def present_of(past: str) -> str:
    """The name of the output that updates this input."""
    return "present" + past.removeprefix("past").removeprefix("_key_values")


def fixed_capacity(profiles: Sequence[Profile]) -> int:
    """The one length of a GPU's cache, which holds the longest call of any profile."""
    longest = max(profile.max[MASK][1] for profile in profiles)
    return math.ceil(longest / _ALIGNED_SLOTS) * _ALIGNED_SLOTS


@dataclass(frozen=True)
class InPlaceCache(ABC):
    """How one engine holds a cache that it updates in place."""

    dtypes: Mapping[str, np.dtype[Any]]
    """Of each past input. It is the type that the engine computes in."""
    picks_logits: bool

    @abstractmethod
    def inputs(self, given: Tensors) -> Tensors:
        """The engine's inputs for one of the model's own calls."""

    @abstractmethod
    def outputs(self, computed: Tensors, given: Tensors) -> Tensors:
        """The model's own outputs for that call, from the engine's."""


@dataclass(frozen=True)
class StaticCache(InPlaceCache):
    """One with a row for each request."""

    transposed: frozenset[str]
    """The past inputs that are held as [batch, heads × depth, slots, 1].

    Only the engines of older bundles have any: those of the rewrite `step_attention`.
    """
    capacity: int | None
    """None on a CPU, where the cache is always as long as the mask."""

    @classmethod
    def of(cls, inputs: Mapping[str, tuple[Sequence[object], Any]]) -> Self | None:
        """Read an engine's inputs, each a shape and a type. None if it is of another kind."""
        if OLD_SLOTS not in inputs or WRITE_INDICES not in inputs:
            return None
        pasts = {name: shape for name, (shape, _) in inputs.items() if is_past(name)}
        length = next(iter(pasts.values()))[LENGTH_AXIS]
        return cls(
            {name: np.dtype(inputs[name][1]) for name in pasts},
            LOGITS_INDICES in inputs,
            frozenset(name for name, shape in pasts.items() if shape[-1] == 1),
            length if isinstance(length, int) and length > 0 else None,
        )

    def shape(self, past: str, own: Sequence[int], length: int) -> tuple[int, ...]:
        """That of a past input beside a mask of this length. `own` is any that the model takes."""
        rows, heads, _, depth = own
        if past in self.transposed:
            return rows, heads * depth, self.capacity or length, 1
        return rows, heads, self.capacity or length, depth

    def profile(self, given: Profile) -> Profile:
        """The engine's profile, for one of the model's."""
        low, opt, high = (self._shapes(each) for each in (given.min, given.opt, given.max))
        return replace(given, min=low, opt={**opt, LOGITS_INDICES: low[LOGITS_INDICES]}, max=high)

    def added_inputs(self, old: int, slots: Sequence[int], positions: Sequence[int]) -> Tensors:
        """The inputs that the model itself does not have."""
        added: Tensors = {
            WRITE_INDICES: np.array(slots, np.int64),
            OLD_SLOTS: np.zeros(old, np.int32),
        }
        if self.picks_logits:
            added[LOGITS_INDICES] = np.array(positions, np.int64)
        return added

    def stored(self, past: str, values: Array, length: int) -> Array:
        """A past input of the model, as the engine's beside a mask of this length."""
        made = np.zeros(self.shape(past, values.shape, length), self.dtypes[past])
        self._as_the_model_s(past, made, values.shape)[:, :, : values.shape[LENGTH_AXIS]] = values
        return made

    def inputs(self, given: Tensors) -> Tensors:
        shapes = self._shapes({name: value.shape for name, value in given.items()})
        (rows, new), (old,) = given[IDS].shape, shapes[OLD_SLOTS]
        added = self.added_inputs(old, [old] * rows, range(*shapes[LOGITS_INDICES]))
        return given | added | {n: self.stored(n, given[n], old + new) for n in self.dtypes}

    def outputs(self, computed: Tensors, given: Tensors) -> Tensors:
        outputs = dict(computed)
        for past in self.dtypes:
            whole = self._as_the_model_s(past, computed[present_of(past)], given[past].shape)
            used = whole[:, :, : given[MASK].shape[1]]
            outputs[present_of(past)] = used.astype(given[past].dtype, order="C")
        return outputs

    def _as_the_model_s(self, past: str, held: Array, own: Sequence[int]) -> Array:
        """A view, as [batch, heads, slots, depth]."""
        rows, heads, _, depth = own
        is_transposed = past in self.transposed
        return held.reshape(rows, heads, depth, -1).swapaxes(2, 3) if is_transposed else held

    def _shapes(self, given: Shapes) -> dict[str, tuple[int, ...]]:
        rows, new = given[IDS]
        old = given[next(iter(self.dtypes))][LENGTH_AXIS]
        return {
            **given,
            **{past: self.shape(past, given[past], old + new) for past in self.dtypes},
            WRITE_INDICES: (rows,),
            OLD_SLOTS: (old,),
            LOGITS_INDICES: (0 if old and new == 1 else new,),
        }
