"""Runs a decoder over a given text, through both of its profiles and its own cache."""

from collections.abc import Callable

import numpy as np

from routetune.evaluators.gate.tokens import Feeder, Generate
from routetune.evaluators.generation.request import Request
from routetune.evaluators.model import decoder
from routetune.evaluators.model.specs import ModelInfo
from routetune.evaluators.model.tensors import Array, Tensors

_DECODED_TOKENS = 4
_GENERATED_TOKENS = 16


def logits_of(run: Callable[[Tensors, int], Tensors], info: ModelInfo, ids: Array) -> Tensors:
    """The logits after every token. The text's start is prefilled, and its end is fed one by one.

    A model that returns only the last position's logits is fed all but the first token so.
    """
    assert info.decoder is not None
    prefill = info.profiles[decoder.PREFILL]
    length = ids.shape[1]
    prefilled = 1 if _keeps_only_last(info) else max(1, length - _DECODED_TOKENS)
    pieces: list[Array] = []
    outputs: Tensors = {}
    for tokens in np.split(ids, range(prefilled, length), axis=1):
        inputs = decoder.step(
            info.decoder, info.inputs, prefill, np.ascontiguousarray(tokens), outputs
        )
        outputs = run(inputs, decoder.DECODE if pieces else decoder.PREFILL)
        pieces.append(outputs[info.decoder.logits].copy())
    return {info.decoder.logits: np.concatenate(pieces, axis=1)}


def logits_in_the_loop(
    run: Callable[[Tensors, int], Tensors], generate: Generate, info: ModelInfo, ids: Array
) -> Tensors:
    """The same logits, with the text's end fed to the loop that generates.

    That loop computes no logits within a prompt, so those come from one plain call.
    """
    assert info.decoder is not None
    length = ids.shape[1]
    prompt = 1 if _keeps_only_last(info) else max(1, length - _GENERATED_TOKENS)
    # The logits after the text's last token need one more, which nothing reads.
    feeders = [Feeder([*row[prompt:], 0]) for row in ids.tolist()]
    prompts = ids[:, :prompt].tolist()
    generate([Request(own, length + 1, each) for own, each in zip(prompts, feeders, strict=True)])
    logits = np.array([each.rows for each in feeders])
    if prompt > 1:
        start = np.ascontiguousarray(ids[:, : prompt - 1])
        inputs = decoder.step(info.decoder, info.inputs, info.profiles[decoder.PREFILL], start, {})
        logits = np.concatenate([run(inputs, decoder.PREFILL)[info.decoder.logits], logits], axis=1)
    return {info.decoder.logits: logits}


def _keeps_only_last(info: ModelInfo) -> bool:
    assert info.decoder is not None
    return bool(info.profiles[decoder.PREFILL].values) or any(
        spec.name == info.decoder.logits and (spec.dims or ())[1:2] == (1,) for spec in info.outputs
    )
