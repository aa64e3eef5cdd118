"""The inputs of a decoder's calls. This loads no runtime."""

import re
from collections.abc import Sequence
from copy import copy
from dataclasses import replace
from typing import Self

import numpy as np

from routetune.evaluators.model import defaults
from routetune.evaluators.model.specs import Decoder, ModelInfo, Profile, TensorSpec
from routetune.evaluators.model.tensors import Array, Tensors

PREFILL, DECODE = 0, 1
IDS = "input_ids"
MASK = "attention_mask"
POSITIONS = "position_ids"
BRANCH = "use_cache_branch"
KEPT = "num_logits_to_keep"  # Generation asks for the last position's alone.
OTHER_INPUTS = (MASK, POSITIONS, "cache_position", BRANCH, KEPT)


class Steps:
    """A decoder, as those who call it see it: what it takes, and how much of it."""

    def __init__(
        self, decoder: Decoder, inputs: Sequence[TensorSpec], profiles: Sequence[Profile]
    ) -> None:
        self.decoder = decoder
        self.specs = {spec.name: spec for spec in inputs}
        self.length_axes = {past: length_axis(self.specs[past]) for past in decoder.cache}
        self.max_context = decoder.max_context
        self._profiles = profiles
        self._defaults = defaults.of(inputs)
        self.has_open_batch = not isinstance((self.specs[IDS].dims or ())[0], int)
        self.min_rows, _ = profiles[PREFILL].min[IDS]
        self.max_rows, self.longest_prefill = profiles[PREFILL].max[IDS]
        self.tuned_rows, self.tuned_prompt = profiles[PREFILL].opt[IDS]
        self.longest_prompt = self.longest_prefill
        """The most tokens that a prefill caches, in one call or in several."""

    @classmethod
    def of(cls, info: ModelInfo) -> Self:
        """Those of a model that was recognised as a decoder."""
        assert info.decoder is not None
        return cls(info.decoder, info.inputs, info.profiles)

    @property
    def token_bytes(self) -> int:
        """The size of one token's cache."""
        return sum(each.nbytes for each in self.empty_cache(1, 1).values())

    def with_context(self, tokens: int) -> "Steps":
        """The same model with at least this context, on a runtime that takes any shape."""
        wider = copy(self)
        if tokens > self.max_context:
            wider.max_context, wider.longest_prompt = tokens, tokens - 1
        return wider

    def cache_shapes(self, rows: int, length: int) -> dict[str, tuple[int, ...]]:
        """The shape of each past input, when it holds so many tokens."""
        shapes = {}
        for past, axis in self.length_axes.items():
            sizes = [rows, *self._profiles[PREFILL].opt[past][1:]]
            sizes[axis] = length
            shapes[past] = tuple(sizes)
        return shapes

    def empty_cache(self, rows: int, length: int = 0) -> Tensors:
        """The past inputs, all zero."""
        shapes = self.cache_shapes(rows, length)
        return {past: np.zeros(shape, self.specs[past].dtype) for past, shape in shapes.items()}

    def next_cache(self, outputs: Tensors) -> Tensors:
        """The past inputs for the step after the one that gave these outputs."""
        return {past: outputs[present] for past, present in self.decoder.cache.items()}

    def cache_length(self, cache: Tensors) -> int:
        """How many tokens the past inputs have room for."""
        past, axis = next(iter(self.length_axes.items()))
        return int(cache[past].shape[axis])

    def first_slot(self, cache_length: int, count: int) -> int:
        """Where a row of so many tokens begins, in a padded cache."""
        return 0 if self.decoder.pads_right else cache_length - count

    def own_tokens(self, past: str, cache: Array, count: int) -> Array:
        """A view of the slots that hold a row of so many tokens."""
        axis = self.length_axes[past]
        first = self.first_slot(cache.shape[axis], count)
        return cache[(*[slice(None)] * axis, slice(first, first + count))]

    def padded_on_the_right(self) -> "Steps":
        """The same model, called so."""
        decoder = replace(self.decoder, pads_right=True)
        return Steps(decoder, list(self.specs.values()), self._profiles)

    def inputs(
        self, ids: Array, cache: Tensors | None = None, cached: Sequence[int] | None = None
    ) -> Tensors:
        """All inputs for these tokens. `cached` counts each row's tokens, without padding."""
        cache = cache or self.empty_cache(len(ids))
        length = self.cache_length(cache)
        return self.without_cache(ids, length, cached or [length] * len(ids)) | cache

    def inputs_at(self, ids: Array, position: int) -> Tensors:
        """All inputs for a prompt that begins at this position. The model must take positions."""
        inputs = self.inputs(ids)
        return inputs | {POSITIONS: inputs[POSITIONS] + position}

    def without_cache(self, ids: Array, cache_length: int, cached: Sequence[int]) -> Tensors:
        """The inputs beside a cache of this length, whose rows are padded."""
        own = np.array(cached)[:, None]
        slots = np.arange(cache_length + ids.shape[1])
        values = {
            **self._defaults,
            IDS: ids,
            MASK: slots < own + ids.shape[1]
            if self.decoder.pads_right
            else slots >= cache_length - own,
            POSITIONS: own + slots[: ids.shape[1]],
            "cache_position": slots[cache_length:],
            BRANCH: [cache_length > 0],
            KEPT: 1,
        }
        return {
            name: np.asarray(values[name], spec.dtype)
            for name, spec in self.specs.items()
            if name in values and name not in self.length_axes
        }


def length_axis(past: TensorSpec) -> int:
    """Return the axis along which a cache grows, or zero if it has none."""
    dims = past.dims or ()
    open_axes = [axis for axis, dim in enumerate(dims) if axis and not isinstance(dim, int)]
    named = [axis for axis in open_axes if re.search("past|seq", str(dims[axis]))]
    return next(iter(named or open_axes), 0)
