"""Presents an encoder-decoder model's parts to the scheduler as one decoder.

The encoder runs in a request's prefill. What it gives stays in the request's cache, unchanged,
beside the keys and values that grow.
"""

import math
from collections.abc import Mapping, Sequence

import numpy as np

from routetune.evaluators.backends.program import Program
from routetune.evaluators.errors import ModelError
from routetune.evaluators.generation import capacities
from routetune.evaluators.generation.request import Request
from routetune.evaluators.model.layout import DECODER, DECODER_WITH_PAST, ENCODER
from routetune.evaluators.model.specs import Decoder, Part, Profile, TensorSpec, describe
from routetune.evaluators.model.steps import BRANCH, IDS, MASK, Steps
from routetune.evaluators.model.tensors import Array, Tensors

LOGITS = "logits"
_PAST, _PRESENT = "past_key_values.", "present."
_SOURCE_MASK = "encoder_attention_mask"
_MOST_ROWS = 16
_SOURCES_BYTES = 1 << 30
_USUAL_SOURCE_TOKENS = 512
# With whole vectors of padding, ONNX Runtime sums a row in the same order alone and in any batch.
_ALIGNED_TOKENS = 16


class EncoderDecoder:
    """The parts of one model, which Optimum's names connect."""

    def __init__(
        self, program: Program, parts: Mapping[str, Part], max_tokens: int, longest_source: int = 0
    ) -> None:
        """`longest_source` is in tokens, if the encoder reads those."""
        self._program = program
        self._parts = parts
        names = [{spec.name for spec in part.inputs} for part in parts.values()]
        can_pad = all(own & {MASK, _SOURCE_MASK} for own in names)
        self._pads_up_to = longest_source if can_pad and not program[ENCODER].is_on_host else 0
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
        self.max_rows = rows_that_fit(inputs) if parts[name].takes_batches else 1
        one_token = {IDS: (1, 1)}  # The parts are gated for a token at a time.
        self.steps = Steps(decoder, inputs, [Profile(one_token, one_token, one_token)])

    def prefill(self, request: Request) -> tuple[Array, Tensors]:
        """Encode the request's source, and feed its first token."""
        assert request.source is not None
        source = request.source[None]
        mask = np.ones((1, source.shape[-1]), np.int64)
        if self._pads_up_to:  # A GPU compiles kernels for new lengths.
            spare = capacities.source_length(source.size, self._pads_up_to) - source.size
            source, mask = (np.pad(each, [(0, 0), (0, spare)]) for each in (source, mask))
        encoded = self._call(ENCODER, {MASK: mask, IDS: source, "input_features": source})
        known = {_SOURCE_MASK: mask} | _as_inputs(encoded)
        first = {IDS: [request.tokens[:1]], "cache_position": [0], BRANCH: [False]}
        outputs = self._call(DECODER, known | {name: np.array(v) for name, v in first.items()})
        known |= _as_inputs(outputs)
        cache = {
            spec.name: np.asarray(known[spec.name], spec.dtype)
            for spec in self._stepper_inputs
            if spec.name in known
        }
        if self.max_rows > 1 and _SOURCE_MASK in cache and request.source.ndim == 1:
            cache = {name: _aligned(name, value) for name, value in cache.items()}
        return outputs[LOGITS][0, -1], cache

    def _call(self, name: str, known: Tensors) -> Tensors:
        required = (spec for spec in self._parts[name].inputs if spec.default is None)
        return self._program[name].infer({s.name: _input(name, s, known) for s in required})


def stepping_part(parts: Mapping[str, Part]) -> str:
    """The part that makes every token but the first."""
    return DECODER_WITH_PAST if DECODER_WITH_PAST in parts else DECODER


def rows_that_fit(inputs: Sequence[TensorSpec]) -> int:
    """Each holds its source's keys and values: 110 MB for Whisper small."""
    shapes = (spec.dims or () for spec in inputs if ".encoder." in spec.name)
    sizes = ([d if isinstance(d, int) else _USUAL_SOURCE_TOKENS for d in s[1:]] for s in shapes)
    row_bytes = 4 * sum(map(math.prod, sizes))
    return max(1, min(_MOST_ROWS, _SOURCES_BYTES // max(1, row_bytes)))


def _aligned(name: str, value: Array) -> Array:
    """What the encoder gave, with masked zeros after the source's tokens."""
    if "encoder" not in name:
        return value
    axis = 2 if name.startswith(_PAST) else 1
    padding = -value.shape[axis] % _ALIGNED_TOKENS
    return np.pad(value, [(0, padding if each == axis else 0) for each in range(value.ndim)])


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
