"""Presents an encoder-decoder model's parts to the scheduler as one decoder.

The encoder runs in a request's prefill. What it gives stays in the request's cache, unchanged,
beside the keys and values that grow.
"""

from collections.abc import Mapping

import numpy as np

from routetune.evaluators.backends.program import Program
from routetune.evaluators.errors import ModelError
from routetune.evaluators.generation.request import Request
from routetune.evaluators.model.layout import DECODER, DECODER_WITH_PAST, ENCODER
from routetune.evaluators.model.specs import Decoder, Part, Profile, TensorSpec, describe
from routetune.evaluators.model.steps import BRANCH, IDS, MASK, Steps
from routetune.evaluators.model.tensors import Array, Tensors

LOGITS = "logits"
_PAST, _PRESENT = "past_key_values.", "present."


class EncoderDecoder:
    """The parts of one model, which Optimum's names connect."""

    def __init__(self, program: Program, parts: Mapping[str, Part], max_tokens: int) -> None:
        self._program = program
        self._parts = parts
        name = stepping_part(parts)
        self.stepper = program[name]
        inputs, outputs = parts[name].inputs, parts[name].outputs
        self._stepper_inputs = inputs
        growing = [s.name for s in inputs if s.name.startswith(_PAST) and ".encoder." not in s.name]
        logits = next(spec for spec in outputs if spec.name == LOGITS)
        width = (logits.dims or (0,))[-1]
        decoder = Decoder(
            LOGITS,
            {past: _PRESENT + past.removeprefix(_PAST) for past in growing},
            new_tokens=max_tokens,
            max_context=max_tokens,
            vocabulary=width if isinstance(width, int) else 0,
            logits_dtype=logits.dtype,
        )
        one_token = {IDS: (1, 1)}  # The parts are gated for one row, and a token at a time.
        self.steps = Steps(decoder, inputs, [Profile(one_token, one_token, one_token)])

    def prefill(self, request: Request) -> tuple[Array, Tensors]:
        """Encode the request's source, and feed its first token."""
        assert request.source is not None
        source = request.source[None]
        mask = np.ones((1, source.shape[-1]), np.int64)
        encoded = self._call(ENCODER, {MASK: mask, IDS: source, "input_features": source})
        known = {"encoder_attention_mask": mask} | _as_inputs(encoded)
        first = {IDS: [request.tokens[:1]], "cache_position": [0], BRANCH: [False]}
        outputs = self._call(DECODER, known | {name: np.array(v) for name, v in first.items()})
        known |= _as_inputs(outputs)
        cache = {
            spec.name: np.asarray(known[spec.name], spec.dtype)
            for spec in self._stepper_inputs
            if spec.name in known
        }
        return outputs[LOGITS][0, -1], cache

    def _call(self, name: str, known: Tensors) -> Tensors:
        required = (spec for spec in self._parts[name].inputs if spec.default is None)
        return self._program[name].infer({s.name: _input(name, s, known) for s in required})


def stepping_part(parts: Mapping[str, Part]) -> str:
    """The part that makes every token but the first."""
    return DECODER_WITH_PAST if DECODER_WITH_PAST in parts else DECODER


def _as_inputs(outputs: Tensors) -> Tensors:
    """A part's outputs, under the names that the next part takes them by."""
    found = {
        _PAST + name.removeprefix(_PRESENT): value
        for name, value in outputs.items()
        if name.startswith(_PRESENT)
    }
    if "last_hidden_state" in outputs:
        found["encoder_hidden_states"] = outputs["last_hidden_state"]
    return found


def _input(part: str, spec: TensorSpec, known: Tensors) -> Array:
    """A cache that no part has given yet is empty."""
    if spec.name in known:
        return np.asarray(known[spec.name], spec.dtype)
    dims = spec.dims or ()
    heads, head_size = dims[1::2] if len(dims) == 4 else (None, None)
    if spec.name.startswith(_PAST) and isinstance(heads, int) and isinstance(head_size, int):
        return np.zeros((1, heads, 0, head_size), spec.dtype)
    raise ModelError(
        f"The {part} takes {describe([spec])}, which no earlier part gives. Export the model "
        "with Optimum, or sweep its checkpoint."
    )
