"""Runs a decoder over a given text, through both of its profiles and its own cache."""

from collections.abc import Callable

import numpy as np

from routetune.evaluators.model import decoder
from routetune.evaluators.model.specs import ModelInfo
from routetune.evaluators.model.tensors import Array, Tensors

_DECODED_TOKENS = 4


def logits_of(run: Callable[[Tensors, int], Tensors], info: ModelInfo, ids: Array) -> Tensors:
    """The logits after every token. The text's start is prefilled, and its end is fed one by one.

    A model that returns only the last position's logits is fed all but the first token so.
    """
    assert info.decoder is not None
    prefill = info.profiles[decoder.PREFILL]
    keeps_only_last = bool(prefill.values) or any(
        spec.name == info.decoder.logits and (spec.dims or ())[1:2] == (1,) for spec in info.outputs
    )
    length = ids.shape[1]
    prefilled = 1 if keeps_only_last else max(1, length - _DECODED_TOKENS)
    pieces: list[Array] = []
    outputs: Tensors = {}
    for tokens in np.split(ids, range(prefilled, length), axis=1):
        inputs = decoder.step(
            info.decoder, info.inputs, prefill, np.ascontiguousarray(tokens), outputs
        )
        outputs = run(inputs, decoder.DECODE if pieces else decoder.PREFILL)
        pieces.append(outputs[info.decoder.logits].copy())
    return {info.decoder.logits: np.concatenate(pieces, axis=1)}
