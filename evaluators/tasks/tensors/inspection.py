"""Settles the profiles of a model that answers with one call, from the flags and the samples."""

from collections.abc import Sequence

from routetune.configs.settings import Settings
from routetune.evaluators.data.samples.reader import Reader
from routetune.evaluators.data.samples.sample_shapes import sample_shapes
from routetune.evaluators.errors import ModelError
from routetune.evaluators.model import shapes, signature
from routetune.evaluators.model.specs import ModelInfo, TensorSpec
from routetune.evaluators.model.tensors import Tensors


def describe(
    inputs: tuple[TensorSpec, ...], outputs: tuple[TensorSpec, ...], settings: Settings
) -> ModelInfo:
    """The model with its profiles, and a note for each assumption made."""
    reader = Reader(settings, inputs, outputs)
    seen = sample_shapes(settings, reader, reader.samples(settings.inputs))
    if settings.prompt_tokens or settings.new_tokens or settings.max_context:
        raise ModelError(
            "--max-context, --prompt-tokens and --new-tokens need a decoder with input_ids, logits "
            "and a cache, whose shapes are not otherwise given. Leave them out."
        )
    profiles, notes = shapes.resolve(inputs, settings, seen.outlines)
    signature.refuse_empty_timing(inputs, profiles)
    notes += _left_out(inputs, seen.outlines, settings)
    return ModelInfo(
        inputs, outputs, profiles, yielded_sha256=seen.yielded_sha256, notes=tuple(notes)
    )


def _left_out(
    inputs: Sequence[TensorSpec], samples: Sequence[Tensors], settings: Settings
) -> list[str]:
    """A note for each input that the user's samples do not all hold."""
    names = [spec.name for spec in inputs if any(spec.name not in each for each in samples)]
    if names and any(not source.function for source in settings.reference):
        raise ModelError(
            f"The samples lack the input '{names[0]}', so the reference cannot be reproduced. "
            "Add its file, or leave the reference out."
        )
    return [f"No file is given for '{name}', so its values are generated." for name in names]
