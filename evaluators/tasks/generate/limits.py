"""Finds out, by running a decoder, how long a context it takes and whether it can be padded."""

import math
from dataclasses import replace

import numpy as np

from routetune.configs.settings import Settings
from routetune.evaluators.data.raw.sizes import PAIR_BYTES
from routetune.evaluators.errors import ModelError
from routetune.evaluators.model.generation_settings import Generation
from routetune.evaluators.model.reference import Reference, longest_run
from routetune.evaluators.model.shape_checks import memory_bytes
from routetune.evaluators.model.specs import Decoder
from routetune.evaluators.model.steps import IDS, MASK, POSITIONS, Steps
from routetune.evaluators.model.tensors import Array

# The longest default context is the one whose prefill needs about this much memory.
_DEFAULT_BYTES = 1 << 30
_LONGEST_DEFAULT = 2048
_TRIED_BYTES = 1 << 28
_PROBE_TOKENS = 3
_PADDING = 2


def measure(model: Steps, settings: Settings, stated: Generation) -> Decoder:
    """Return the decoder with its limits filled in.

    `model` has the profiles of the tuned lengths.
    """
    asked = settings.max_context
    tuned = model.max_context
    if asked and asked < tuned:
        raise ModelError(
            f"--max-context {asked} is less than the {tuned} tokens of the longest prompt and its "
            "answer. Raise it, or lower --prompt-tokens or --new-tokens."
        )
    if stated.rope_limit and (asked or tuned) > stated.rope_limit:
        raise ModelError(
            f"Past {stated.rope_limit} tokens, the model's rope_parameters or rope_scaling change "
            "its rotary factors, which a cache cannot follow. Keep --max-context, and each prompt "
            "with its answer, within that."
        )
    _require_room(model, asked or tuned)
    assert settings.model is not None
    try:
        reference = Reference(settings.model, settings.plugins)
        outputs = reference.run(model.inputs(_tokens(model.min_rows, 2)))
    except Exception:  # Computing the references will say why.
        return replace(model.decoder, max_context=asked or tuned)
    logits = outputs[model.decoder.logits]
    decoder = replace(
        model.decoder,
        vocabulary=logits.shape[-1],
        logits_dtype=logits.dtype.name,
        last_logits_only=logits.shape[1] == 1,
    )
    own_limit = stated.rope_limit or stated.max_context or _LONGEST_DEFAULT
    wanted = asked or max(tuned, min(own_limit, _fitting(model, decoder)))
    context = _longest_context(reference, model, wanted)
    if asked and context < asked:
        raise ModelError(
            f"The model does not run with more than {context} tokens. Lower --max-context."
        )
    context = max(context, tuned)
    decoder = replace(decoder, max_context=context, takes_chunks=_takes_chunks(reference, model))
    if decoder.takes_chunks and not asked and stated.max_context and context == wanted < own_limit:
        decoder = replace(decoder, own_context=_own_context(reference, model, context, own_limit))
    return with_padding(reference, model, decoder)


def with_padding(reference: Reference, model: Steps, decoder: Decoder) -> Decoder:
    """Return the decoder with the kinds of padding that this reference was seen to take."""
    can_pad = _takes_padding(reference, model, decoder.vocabulary)
    if not can_pad and _takes_padding(reference, model.padded_on_the_right(), decoder.vocabulary):
        return replace(decoder, takes_padding=True, pads_right=True)
    can_skip = can_pad and _takes_gaps(reference, model, decoder.max_context)
    return replace(decoder, takes_padding=can_pad, takes_gaps=can_skip)


def _require_room(model: Steps, context: int) -> None:
    if context * model.token_bytes > memory_bytes():
        raise ModelError(
            f"The cache of {context:,} tokens is larger than this machine's memory. Lower "
            "--max-context, --prompt-tokens or --new-tokens."
        )


def _fitting(model: Steps, decoder: Decoder) -> int:
    """The longest context, a power of two, at which the largest batch is not too large."""
    token_bytes = model.token_bytes + 4 * decoder.vocabulary
    context = _LONGEST_DEFAULT
    while model.max_rows * context * (token_bytes + context * PAIR_BYTES) > _DEFAULT_BYTES:
        context //= 2
    return context


def _longest_context(reference: Reference, model: Steps, wanted: int) -> int:
    """A table of positions, or a stored mask, makes the step fail that goes past its end."""

    def runs(context: int) -> bool:
        cache = model.empty_cache(model.min_rows, context - 1)
        outputs = reference.try_to_run(model.inputs(_tokens(model.min_rows, 1), cache))
        return outputs is not None and outputs[model.decoder.logits].size > 0

    return longest_run(runs, 1, wanted)


def _own_context(reference: Reference, model: Steps, context: int, stated: int) -> int:
    """Past the longest cache that is cheap to try, it is enough that the last position runs."""
    tried = max(context, min(stated, _TRIED_BYTES // model.token_bytes // model.min_rows))
    found = _longest_context(reference, model, tried)
    if found < tried or POSITIONS not in model.specs:
        return found
    last = reference.try_to_run(model.inputs_at(_tokens(model.min_rows, 1), stated - 2))
    return found if last is None else stated


def _takes_chunks(reference: Reference, model: Steps) -> bool:
    """Whether several tokens after a cache give the logits and the cache of one call for all."""
    ids = np.tile(np.arange(2 * _PROBE_TOKENS) % 5, (model.min_rows, 1))
    start, end = (np.ascontiguousarray(half) for half in np.split(ids, 2, axis=1))
    whole, first = (reference.try_to_run(model.inputs(each)) for each in (ids, start))
    second = first and reference.try_to_run(model.inputs(end, model.next_cache(first)))
    if whole is None or not second:
        return False
    logits, caches = second[model.decoder.logits], model.decoder.cache.values()
    return _agree(logits, whole[model.decoder.logits][:, -logits.shape[1] :]) and all(
        second[name].shape == whole[name].shape and _agree(second[name], whole[name])
        for name in caches
    )


def _takes_padding(reference: Reference, model: Steps, vocabulary: int) -> bool:
    """Whether rows of different lengths, padded and masked, give each its own logits."""
    if MASK not in model.specs:
        return False
    fixed_rows = (model.specs[IDS].dims or ())[0]
    rows = fixed_rows if isinstance(fixed_rows, int) else 2
    generator = np.random.default_rng(0)
    length = _PROBE_TOKENS + _PADDING
    cache = model.empty_cache(rows, length)
    for value in cache.values():
        value[...] = 4 * generator.standard_normal(value.shape)
    cached = [_PROBE_TOKENS - row % 2 for row in range(rows)]
    ids = generator.integers(vocabulary, size=(rows, 1))
    together = reference.try_to_run(model.inputs(ids, cache, cached))
    for row, count in enumerate(cached[:2]):
        chosen = [row] * model.min_rows
        own = {n: model.own_tokens(n, value, count)[chosen] for n, value in cache.items()}
        alone = reference.try_to_run(model.inputs(ids[chosen], own))
        if together is None or alone is None:
            return False
        if not _agree(together[model.decoder.logits][row], alone[model.decoder.logits][0]):
            return False
        for past, present in model.decoder.cache.items():  # The next step reads it there.
            grown = model.own_tokens(past, together[present], count + 1)[row]
            if grown.shape != alone[present][0].shape or not _agree(grown, alone[present][0]):
                return False
    return True


def _takes_gaps(reference: Reference, model: Steps, context: int) -> bool:
    """Whether a step still sees tokens in the first slots of a full context, and only those.

    It does not where a sliding window or a bias counts slots. Without `position_ids`, the new
    token's position would depend on its slot.
    """
    length = context - 2
    if length <= _PROBE_TOKENS or POSITIONS not in model.specs:
        return False
    generator = np.random.default_rng(0)
    own = model.empty_cache(model.min_rows, _PROBE_TOKENS)
    cache = model.empty_cache(model.min_rows, length)
    for name, axis in model.length_axes.items():
        own[name][...] = 4 * generator.standard_normal(own[name].shape)
        cache[name].swapaxes(0, axis)[:_PROBE_TOKENS] = own[name].swapaxes(0, axis)
    ids = _tokens(model.min_rows, 1)
    inputs = model.inputs(ids, cache, [_PROBE_TOKENS] * len(ids))
    inputs[MASK][:, :-1] = np.arange(length) < _PROBE_TOKENS
    apart, alone = reference.try_to_run(inputs), reference.try_to_run(model.inputs(ids, own))
    if apart is None or alone is None:
        return False
    return _agree(apart[model.decoder.logits][0], alone[model.decoder.logits][0])


def _agree(first: Array, second: Array) -> bool:
    """Up to rounding. An offset, or a token that is masked out, hides no difference."""
    tolerance = math.sqrt(np.finfo(first.dtype).eps)
    likely = second > second.max() - 50
    error = first[likely].astype(np.float64) - second[likely]
    return bool(error.std() <= 3 * tolerance * second[likely].astype(np.float64).std())


def _tokens(rows: int, length: int) -> Array:
    return np.ones((rows, length), np.int64)
