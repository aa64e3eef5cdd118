"""Reads a decoder's samples, of which only the token ids are needed."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from routetune.configs.settings import Settings
from routetune.configs.sources import Source
from routetune.evaluators.data.samples.reader import Reader
from routetune.evaluators.errors import ModelError
from routetune.evaluators.model.specs import Decoder, TensorSpec
from routetune.evaluators.model.steps import IDS, MASK
from routetune.evaluators.model.tensors import Tensors


def reader_for(
    settings: Settings, inputs: Sequence[TensorSpec], outputs: Sequence[TensorSpec]
) -> Reader:
    """A file that names no input holds a prompt's ids."""
    reader = Reader(settings, inputs, outputs)
    reader.inputs = replace(reader.inputs, nameless=IDS)
    return reader


def read(reader: Reader, sources: Sequence[Source]) -> Iterator[tuple[str, Tensors]]:
    """Each sample's label and inputs."""
    specs = reader.inputs.specs
    for stored in reader.stored(sources, reader.inputs):
        held = [spec for spec in specs if spec.name != IDS and spec.name in stored.tensors]
        wanted = replace(reader.inputs, specs=[*(s for s in specs if s.name == IDS), *held])
        prompt = reader.checked(replace(stored, partial=False), wanted, lambda _: (1, None))
        if MASK in prompt and not prompt[MASK].all():
            raise ModelError(f"{stored.origin} is padded. Save each prompt without its padding.")
        yield Path(stored.origin).name, prompt


def have_caches(reader: Reader, sources: Sequence[Source], decoder: Decoder) -> bool:
    """Whether the samples are whole calls, and not prompts."""
    stored = reader.stored(sources, reader.inputs)
    return any(not decoder.cache.keys().isdisjoint(each.tensors) for each in stored)
