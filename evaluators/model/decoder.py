"""Language model decoders with a cache, by the names that Optimum and Transformers.js give."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from routetune.configs.profiles import ProfileRequest
from routetune.configs.settings import Settings
from routetune.evaluators.errors import ModelError
from routetune.evaluators.model import defaults, dimensions
from routetune.evaluators.model.shapes import Resolver
from routetune.evaluators.model.specs import Decoder, Profile, TensorSpec
from routetune.evaluators.model.tensors import Array, Tensors

IDS = "input_ids"
PREFILL, DECODE = 0, 1
_TOKENS = 64
_KEPT = "num_logits_to_keep"  # Generation asks for the last position's alone.
_OTHERS = ("attention_mask", "position_ids", "cache_position", "use_cache_branch", _KEPT)


def recognise(
    inputs: Sequence[TensorSpec], outputs: Sequence[TensorSpec], settings: Settings
) -> Decoder | None:
    """Return the model as a decoder.

    Return None for any other model, and where the user chooses the cache's shapes themselves.
    """
    specs = {spec.name: spec for spec in inputs}
    results = {spec.name: spec for spec in outputs}
    presents = {name: re.sub(r"^past(_key_values)?", "present", name) for name in specs}
    cache = {past: present for past, present in presents.items() if past != present}
    if not cache or IDS not in specs or "logits" not in results:
        return None
    ids = specs[IDS].dims or ()
    is_decoder = (
        len(ids) == 2
        and not isinstance(ids[1], int)
        and len(results["logits"].dims or ()) == 3
        and all(present in results and _length_axis(specs[p]) for p, present in cache.items())
        and all(spec.default or spec.name in (IDS, *_OTHERS, *cache) for spec in inputs)
    )
    if not is_decoder:
        return None
    lengths = {(specs[past].dims or ())[_length_axis(specs[past])] for past in cache}
    shaped = (settings.shapes, settings.min_shapes, settings.opt_shapes, settings.max_shapes)
    if settings.profiles or any(shaped) or lengths & set(settings.dims):
        return None
    return Decoder("logits", cache, settings.new_tokens or _TOKENS)


def profiles(
    decoder: Decoder, inputs: Sequence[TensorSpec], settings: Settings, prompts: Sequence[Array]
) -> tuple[Profile, ...]:
    """Return the prefill and decode profiles.

    Prefill takes any prompt up to the longest. Decode is timed half-way through the answer.
    """
    ids = next(spec for spec in inputs if spec.name == IDS)
    dims = dict(settings.dims)
    if settings.prompt_tokens:
        dims[str((ids.dims or ())[1])] = (settings.prompt_tokens,)
    elif not prompts:
        dims.setdefault(str((ids.dims or ())[1]), (_TOKENS,))
    Resolver(inputs, ProfileRequest(dim=dims))  # It checks the names.
    own = {name: sizes for name, sizes in dims.items() if name in dimensions.names([ids])}
    asked = Resolver([ids], ProfileRequest(dim=own), [{IDS: each} for each in prompts]).profile()
    fewest, _ = asked.min[IDS]
    batch, length = asked.opt[IDS]
    most, longest = asked.max[IDS]
    if any(not fewest <= len(each) <= most or each.shape[1] > longest for each in prompts):
        raise ModelError("A prompt is outside the sizes asked for. Widen --dim or --prompt-tokens.")
    known = {name: sizes[-1] for name, sizes in dims.items()}
    new = decoder.new_tokens

    def profile(name: str, *corners: tuple[int, int, int]) -> Profile:
        low, opt, high = (_shapes(decoder, inputs, known, *corner) for corner in corners)
        return Profile(low, opt, high, {_KEPT: [[1]] * 3} if _KEPT in opt else {}, name)

    prefill = profile("prefill", (fewest, 1, 0), (batch, length, 0), (most, longest, 0))
    middle = length + (new - 1) // 2
    last = longest + new - 2
    decode = profile("decode", (fewest, 1, 1), (batch, 1, middle), (most, 1, last))
    return replace(prefill, bounded=False), replace(decode, weight=new - 1)


def refuse_optional_inputs(inputs: Sequence[TensorSpec], prompts: Sequence[Tensors]) -> None:
    """Raise ModelError if a prompt sets an optional input: every step takes its default."""
    for spec in inputs:
        is_set = any(spec.name in prompt for prompt in prompts)
        if spec.default and is_set and spec.name not in (IDS, *_OTHERS):
            raise ModelError(
                f"A prompt gives '{spec.name}', but a decoder is run with that input at its "
                "default. Leave it out, or give whole samples with their caches."
            )


def step(
    decoder: Decoder, inputs: Sequence[TensorSpec], prefill: Profile, ids: Array, last: Tensors
) -> Tensors:
    """The inputs for these tokens, after the step whose outputs are `last`, if there is one."""
    specs = {spec.name: spec for spec in inputs}
    batch, length = ids.shape
    cache = {
        past: last[present] if last else np.zeros((batch, *prefill.opt[past][1:]))
        for past, present in decoder.cache.items()
    }
    before = past_length(decoder, inputs, {name: value.shape for name, value in cache.items()})
    positions = np.arange(before, before + length)
    values = {
        **defaults.of(inputs),
        IDS: ids,
        "attention_mask": np.ones((batch, before + length)),
        "position_ids": np.tile(positions, (batch, 1)),
        "cache_position": positions,
        "use_cache_branch": [before > 0],
        _KEPT: 1,
        **cache,
    }
    return {name: np.asarray(values[name], spec.dtype) for name, spec in specs.items()}


def past_length(
    decoder: Decoder, inputs: Sequence[TensorSpec], shapes: Mapping[str, tuple[int, ...]]
) -> int:
    """Return how many tokens a cache of these shapes holds."""
    spec = next(spec for spec in inputs if spec.name in decoder.cache)
    return shapes[spec.name][_length_axis(spec)]


def _length_axis(past: TensorSpec) -> int:
    """Return the axis along which a cache grows, or zero if it has none."""
    open_axes = [
        axis for axis, dim in enumerate(past.dims or ()) if axis and not isinstance(dim, int)
    ]
    named = [axis for axis in open_axes if re.search("past|seq", str((past.dims or ())[axis]))]
    return next(iter(named or open_axes), 0)


def _shapes(
    decoder: Decoder,
    inputs: Sequence[TensorSpec],
    known: Mapping[str, int],
    batch: int,
    length: int,
    before: int,
) -> dict[str, tuple[int, ...]]:
    """Return the inputs' shapes for one step.

    They go by role, since exporters name the mask's length wrongly, as `past_sequence_length + 1`.
    """
    shapes: dict[str, tuple[int, ...]] = {
        **{spec.name: spec.default.shape for spec in inputs if spec.default},
        IDS: (batch, length),
        "attention_mask": (batch, before + length),
        "position_ids": (batch, length),
        "cache_position": (length,),
        "use_cache_branch": (1,),
        _KEPT: (),
    }
    for spec in (spec for spec in inputs if spec.name in decoder.cache):
        sizes = [batch, *(dimensions.size(dim, known) for dim in (spec.dims or ())[1:])]
        sizes[_length_axis(spec)] = before
        if None in sizes:
            dim = (spec.dims or ())[sizes.index(None)]
            raise ModelError(f"The cache '{spec.name}' has an open dimension. Add --dim {dim}=N.")
        shapes[spec.name] = tuple(size or 0 for size in sizes)
    return {spec.name: shapes[spec.name] for spec in inputs}
