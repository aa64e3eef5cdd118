"""Learns the shapes of the user's samples in one pass, without keeping their values."""

import hashlib
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from routetune.configs.settings import Settings
from routetune.evaluators.data.samples import layout
from routetune.evaluators.data.samples.reader import Reader
from routetune.evaluators.model import defaults
from routetune.evaluators.model.specs import TensorSpec
from routetune.evaluators.model.tensors import Array, Tensors


@dataclass(frozen=True)
class SampleShapes:
    """What settling a model's profiles needs to know of the samples."""

    outlines: list[Tensors]
    """A stand-in for each distinct set of shapes, in order. Only values that decide a shape are
    real."""
    yielded_sha256: str
    """Of what the files' fingerprint does not tell."""


def sample_shapes(
    settings: Settings, reader: Reader, samples: Iterable[tuple[str, Tensors]]
) -> SampleShapes:
    """Go through the labelled samples of --inputs."""
    inputs = reader.inputs.specs
    deciding = {spec.name for spec in inputs if spec.decides_shape}
    has_function = any(source.function for source in settings.inputs)
    digest = hashlib.sha256()
    outlines: dict[object, Tensors] = {}
    for _, sample in samples:
        key = tuple(
            (name, value.shape, value.tobytes() if name in deciding else b"")
            for name, value in sample.items()
        )
        if key not in outlines:
            outlines[key] = {n: v if n in deciding else _outline(v) for n, v in sample.items()}
        if has_function:
            for name, value in sample.items():
                if not _is_default(name, value, inputs):
                    digest.update(repr(value.shape).encode() + value.tobytes())
    if _has_mixed_folder(reader, settings):
        # A workload that version 0.1.0 made from the same files lacks samples: it must not serve.
        digest.update(b"every file is read")
    return SampleShapes(list(outlines.values()), digest.hexdigest())


def _outline(value: Array) -> Array:
    return np.broadcast_to(np.zeros((), value.dtype), value.shape)


def _is_default(name: str, value: Array, inputs: Sequence[TensorSpec]) -> bool:
    """The model's own fingerprint covers such a value."""
    default = defaults.of([spec for spec in inputs if spec.name == name]).get(name)
    return default is not None and np.array_equal(default, value)


def _has_mixed_folder(reader: Reader, settings: Settings) -> bool:
    searches = [(source, reader.inputs) for source in settings.inputs + settings.calibration]
    searches += [(source, reader.outputs) for source in settings.reference]
    return any(
        layout.find(Path(source.path), wanted).is_mixed
        for source, wanted in searches
        if source.path
    )
