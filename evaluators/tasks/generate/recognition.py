"""Language model decoders with a cache, by the names that Optimum and Transformers.js give."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace

from routetune.configs.profiles import ProfileRequest
from routetune.configs.settings import Settings
from routetune.evaluators.errors import ModelError
from routetune.evaluators.model import dimensions
from routetune.evaluators.model.shapes import Resolver
from routetune.evaluators.model.specs import Decoder, Profile, TensorSpec
from routetune.evaluators.model.steps import (
    BRANCH,
    IDS,
    KEPT,
    MASK,
    OTHER_INPUTS,
    POSITIONS,
    Steps,
    length_axis,
)
from routetune.evaluators.model.tensors import Array, Tensors

_TOKENS = 64
_OPEN_HEAD_SIZE = "kv_cache_dim"  # As onnxruntime-genai names it.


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
    logits = results["logits"].dims
    is_decoder = (
        len(ids) == 2
        and not isinstance(ids[1], int)
        and (logits is None or len(logits) == 3)  # An If may leave even the rank unknown.
        and all(present in results and length_axis(specs[p]) for p, present in cache.items())
        and all(spec.default or spec.name in (IDS, *OTHER_INPUTS, *cache) for spec in inputs)
    )
    if not is_decoder:
        return None
    lengths = {(specs[past].dims or ())[length_axis(specs[past])] for past in cache}
    shaped = (settings.shapes, settings.min_shapes, settings.opt_shapes, settings.max_shapes)
    if settings.profiles or any(shaped) or lengths & set(settings.dims):
        return None
    return Decoder("logits", cache, settings.new_tokens or _TOKENS, max_context=2 * _TOKENS)


def tuned_context(
    decoder: Decoder, inputs: Sequence[TensorSpec], settings: Settings, prompts: Sequence[Array]
) -> int:
    """The tokens of the longest prompt and its answer."""
    asked, _ = _asked(inputs, settings, prompts)
    return asked.max[IDS][1] + decoder.new_tokens


def profiles(
    decoder: Decoder, inputs: Sequence[TensorSpec], settings: Settings, prompts: Sequence[Array]
) -> tuple[Profile, ...]:
    """Return the prefill and decode profiles, which both reach to the decoder's `max_context`.

    Decode's opt shapes are those half-way through the answer.
    """
    asked, dims = _asked(inputs, settings, prompts)
    fewest, _ = asked.min[IDS]
    batch, length = asked.opt[IDS]
    most, longest = asked.max[IDS]
    if any(not fewest <= len(each) <= most or each.shape[1] > longest for each in prompts):
        raise ModelError("A prompt is outside the sizes asked for. Widen --dim or --prompt-tokens.")
    known = {name: sizes[-1] for name, sizes in dims.items()}
    if decoder.head_size:
        known.setdefault(_OPEN_HEAD_SIZE, decoder.head_size)
    new = decoder.new_tokens

    def profile(name: str, *corners: tuple[int, int, int]) -> Profile:
        low, opt, high = (_shapes(decoder, inputs, known, *corner) for corner in corners)
        return Profile(low, opt, high, {KEPT: [[1]] * 3} if KEPT in opt else {}, name)

    longest, last = decoder.max_context - 1, decoder.max_context - 2
    prefill = profile("prefill", (fewest, 1, 0), (batch, length, 0), (most, longest, 0))
    middle = length + (new - 1) // 2
    decode = profile("decode", (fewest, 1, 1), (batch, 1, middle), (most, 1, last))
    return replace(prefill, bounded=False), replace(decode, weight=new - 1)


def notes(model: Steps) -> list[str]:
    """Return what the user should know of how the decoder is tuned."""
    own = model.decoder.own_context
    paged = f", or its own {own} on a CPU or with paged_decoder" if own > model.max_context else ""
    found = [
        f"This decoder is tuned for {model.decoder.new_tokens} new tokens after a prompt of "
        f"{model.tuned_prompt}, at batch {model.tuned_rows}, and takes {model.max_context} tokens "
        f"in all{paged}. --new-tokens, --prompt-tokens, --dim and --max-context set them."
    ]
    if model.decoder.chat:
        found.append("It has a chat template, so a text prompt is taken as a user's message.")
    if not model.decoder.takes_padding:
        found.append(
            "Its logits change with padding, or it lacks attention_mask. So prompts are answered "
            "one after another."
        )
    return found


def refuse_optional_inputs(inputs: Sequence[TensorSpec], prompts: Sequence[Tensors]) -> None:
    """Raise ModelError if a prompt sets an optional input: every step takes its default."""
    for spec in inputs:
        is_set = any(spec.name in prompt for prompt in prompts)
        if spec.default and is_set and spec.name not in (IDS, *OTHER_INPUTS):
            raise ModelError(
                f"A prompt gives '{spec.name}', but a decoder is run with that input at its "
                "default. Leave it out, or give whole samples with their caches."
            )


def _asked(
    inputs: Sequence[TensorSpec], settings: Settings, prompts: Sequence[Array]
) -> tuple[Profile, dict[str, tuple[int, ...]]]:
    """The range of the prompts' ids, and the sizes of the named dimensions."""
    ids = next(spec for spec in inputs if spec.name == IDS)
    dims = dict(settings.dims)
    length = str(dimensions.axis_name(ids, 1))
    if settings.prompt_tokens:
        dims[length] = (settings.prompt_tokens,)
    elif not prompts:
        dims.setdefault(length, (_TOKENS,))
    Resolver(inputs, ProfileRequest(dim=dims))  # It checks the names.
    own = {name: sizes for name, sizes in dims.items() if name in dimensions.names([ids])}
    asked = Resolver([ids], ProfileRequest(dim=own), [{IDS: each} for each in prompts]).profile()
    return asked, dims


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
        MASK: (batch, before + length),
        POSITIONS: (batch, length),
        "cache_position": (length,),
        BRANCH: (1,),
        KEPT: (),
    }
    for spec in (spec for spec in inputs if spec.name in decoder.cache):
        dims = dimensions.all_named(spec).dims or ()
        sizes = [batch, *(dimensions.size(dim, known) for dim in dims[1:])]
        sizes[length_axis(spec)] = before
        if None in sizes:
            dim = dims[sizes.index(None)]
            raise ModelError(f"The cache '{spec.name}' has an open dimension. Add --dim {dim}=N.")
        shapes[spec.name] = tuple(size or 0 for size in sizes)
    return {spec.name: shapes[spec.name] for spec in inputs}
