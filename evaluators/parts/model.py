"""Runs an encoder-decoder model's parts in turn, one token at a time."""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from routetune.evaluators.data.raw.processor import AnswerSteps
from routetune.evaluators.errors import ModelError
from routetune.evaluators.generation.request import Sampler
from routetune.evaluators.model.layout import DECODER, DECODER_WITH_PAST, ENCODER
from routetune.evaluators.model.specs import TensorSpec, describe
from routetune.evaluators.model.steps import BRANCH, IDS
from routetune.evaluators.model.tensors import Array, Tensors

LOGITS = "logits"
_PAST, _PRESENT = "past_key_values.", "present."


@dataclass(frozen=True)
class OpenPart:
    """One part, ready to be called."""

    inputs: Sequence[TensorSpec]
    call: Callable[[Tensors], Tensors]


class Decoding:
    """One answer under way. It holds every tensor by the name that a decoder takes it under."""

    def __init__(self, parts: Mapping[str, OpenPart], source: Array) -> None:
        """`source` is a row of token ids, or a clip's features. The encoder is run on it."""
        self._parts = parts
        self._position = 0
        mask = np.ones((1, source.shape[-1]), np.int64)
        self._tensors = {"attention_mask": mask, IDS: source[None], "input_features": source[None]}
        encoded = self._call(ENCODER)
        self._tensors = {"encoder_attention_mask": mask}
        if "last_hidden_state" in encoded:
            self._tensors["encoder_hidden_states"] = encoded["last_hidden_state"]
        self._keep_cache(encoded)

    def step(self, token: int) -> Array:
        """Feed one token, and return the logits of the next."""
        is_first = self._position == 0
        self._tensors[IDS] = np.array([[token]])
        self._tensors["cache_position"] = np.array([self._position])
        self._tensors[BRANCH] = np.array([not is_first])
        has_own_part = not is_first and DECODER_WITH_PAST in self._parts
        outputs = self._call(DECODER_WITH_PAST if has_own_part else DECODER)
        self._keep_cache(outputs)
        self._position += 1
        return np.asarray(outputs[LOGITS][0, -1])

    def _call(self, name: str) -> Tensors:
        part = self._parts[name]
        required = (spec for spec in part.inputs if spec.default is None)
        return part.call({spec.name: self._input(name, spec) for spec in required})

    def _input(self, part: str, spec: TensorSpec) -> Array:
        if spec.name in self._tensors:
            return np.asarray(self._tensors[spec.name], spec.dtype)
        dims = spec.dims or ()
        heads, head_size = dims[1::2] if len(dims) == 4 else (None, None)
        is_cache = spec.name.startswith(_PAST) and self._position == 0
        if is_cache and isinstance(heads, int) and isinstance(head_size, int):
            return np.zeros((1, heads, 0, head_size), spec.dtype)
        raise ModelError(
            f"The {part} takes {describe([spec])}, which no earlier part gives. Export the model "
            "with Optimum, or sweep its checkpoint."
        )

    def _keep_cache(self, outputs: Tensors) -> None:
        for name, value in outputs.items():
            # After its first step, a merged decoder gives only stand-ins for the encoder's cache.
            if name.startswith(_PRESENT) and not (self._position and ".encoder." in name):
                self._tensors[_PAST + name.removeprefix(_PRESENT)] = value


def answer(
    decoding: Decoding,
    steps: AnswerSteps,
    count: int,
    stop: Collection[int],
    sampler: Sampler | None = None,
    language: int | None = None,
) -> Iterator[int]:
    """Yield up to `count` new tokens, the last of which may be a stop.

    Without a `language`, a model that needs one takes that which it finds likeliest.
    """
    first, *forced = steps.prefix
    assert first is not None
    token = first
    for following in forced:
        logits = decoding.step(token)
        if following is None:
            following = language or max(steps.languages.values(), key=logits.__getitem__)
        token = following
    suppressed = np.array(steps.suppressed, np.intp)
    end = None if steps.last_token is None else steps.last_token + 1
    for place in range(count):
        logits = decoding.step(token).copy()
        logits[suppressed] = -np.inf
        if place == 0:
            logits[list(steps.suppressed_first)] = -np.inf
        token = sampler(logits[:end]) if sampler else int(logits[:end].argmax())
        yield token
        if token in stop:
            return
