"""The samples of a sweep and their reference outputs, stored once for all workers."""

import enum
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from routetune.evaluators.model.specs import ModelInfo, TensorSpec
from routetune.evaluators.model.tensors import Tensors

_MANIFEST = "samples.json"
ROW_INPUTS = "row-inputs.json"
_READS_PADDING = "reads-padding.json"
_TOKEN_AXES = "token-axes.json"
_NOTES = "notes.json"
_WARNINGS = "warnings.json"


class Split(enum.Enum):
    """Which samples count. A repair tunes on one part, and the other part judges it."""

    ALL = "all"
    TUNING = "tuning"
    HELD_OUT = "held out"


def is_held_out(position: int) -> bool:
    """Pick one of each pair, in a pattern that has no period for ordered data to fall in with."""
    return position.bit_count() % 2 == 1


@dataclass(frozen=True, slots=True)
class Sample:
    """What one stored set of inputs is used for."""

    label: str
    profiles: Sequence[int]
    """Those that it is gated in."""
    times: Sequence[int] = ()
    """Those that are timed on it."""
    calibrates: bool = False
    follows: bool = False
    """Whether it is a decoder's next step, and takes its cache from the sample before."""
    generated: bool | None = None
    """None in the workloads of version 0.1.0, where only the label tells."""
    scored: bool = False
    """Whether it counts towards a score."""
    reserved: bool = False
    """Whether it was generated only to be held out from a repair."""

    @property
    def gates(self) -> bool:
        """Whether it is stored with a reference to compare engines with."""
        return bool(self.profiles)

    @property
    def is_generated(self) -> bool:
        """Whether routetune made it up."""
        if self.generated is None:
            return self.label == "generated" or self.label.startswith(
                ("generated sample ", "a generated ")
            )
        return self.generated


Numbered = list[tuple[int, Sample]]
"""Samples, each with its index in the workload."""


def in_split(samples: Numbered, split: Split) -> Numbered:
    """Half of the user's samples are held out, as are those that were generated for the purpose."""
    if split is Split.ALL:
        return [(index, sample) for index, sample in samples if not sample.reserved]
    chosen = []
    position = 0
    held_out = False
    for index, sample in samples:
        if not sample.follows:  # A decoder's steps stay with their prompt.
            held_out = sample.reserved
            if not sample.is_generated:
                held_out = is_held_out(position)
                position += 1
        if held_out == (split is Split.HELD_OUT):
            chosen.append((index, sample))
    return chosen


@dataclass(frozen=True)
class Workload:
    """A folder of samples. Its files are numbered: a tensor's name never becomes a path."""

    folder: Path
    info: ModelInfo

    @property
    def is_ready(self) -> bool:
        """Whether the folder has been filled."""
        return (self.folder / _MANIFEST).exists()

    @property
    def files(self) -> list[Path]:
        """All that a worker on another machine needs."""
        return [
            path
            for path in self.folder.iterdir()
            if path.suffix in (".json", ".npy") or path.stem == "score"
        ]

    @property
    def labels(self) -> Path:
        """Where the right answers are kept that came with the samples, and not with --labels."""
        return self.folder / "labels.npy"

    @property
    def samples(self) -> list[Sample]:
        """Every sample, by index."""
        return msgspec.json.decode((self.folder / _MANIFEST).read_bytes(), type=list[Sample])

    @property
    def notes(self) -> list[str]:
        """What the user should know of how the samples were read, generated and scored."""
        return self._texts(_NOTES)

    @property
    def warnings(self) -> list[str]:
        """Why passing the gate on these samples proves little."""
        return self._texts(_WARNINGS)

    @property
    def row_inputs(self) -> list[str]:
        """The inputs along whose first axis a batch may be split, if the reference allows that."""
        return self._texts(ROW_INPUTS)

    @property
    def studied_info(self) -> ModelInfo:
        """The model, with what running its reference has shown of its rows and its padding."""
        reads_padding = (self.folder / _READS_PADDING).exists()
        info = replace(self.info, row_inputs=tuple(self.row_inputs), reads_padding=reads_padding)
        if (path := self.folder / _TOKEN_AXES).exists():
            axes = msgspec.json.decode(path.read_bytes(), type=dict[str, tuple[int, ...]])
            return replace(info, token_axes=axes)
        return info

    def store_token_axes(self, axes: dict[str, tuple[int, ...]]) -> None:
        """As `ModelInfo` has them."""
        (self.folder / _TOKEN_AXES).write_bytes(msgspec.json.encode(axes))

    def mark_padding_as_read(self) -> None:
        """Store that padding changes the reference's answer to a text."""
        (self.folder / _READS_PADDING).write_bytes(b"true")

    def _texts(self, name: str) -> list[str]:
        path = self.folder / name
        return msgspec.json.decode(path.read_bytes(), type=list[str]) if path.exists() else []

    @property
    def samples_read(self) -> int:
        """How many samples --inputs gave."""
        own = (sample for sample in self.samples if not sample.is_generated and not sample.follows)
        return sum(sample.gates or sample.scored for sample in own)

    @property
    def calibrates_on_generated(self) -> bool:
        """Whether the ranges of activations come from samples that routetune made up."""
        return any(sample.calibrates and sample.is_generated for sample in self.samples)

    def inputs(self, index: int) -> Tensors:
        """A sample's inputs, mapped from disk."""
        return self._read(f"{index}.in", self.info.inputs)

    def reference(self, index: int) -> Tensors:
        """A gated sample's reference outputs, mapped from disk."""
        return self._read(f"{index}.out", self.info.outputs)

    def gated(self, *, calibrated: bool = False, split: Split = Split.ALL) -> Numbered:
        """The samples that judge an engine. One that was calibrated has not seen them."""
        judging = [
            (index, sample)
            for index, sample in enumerate(self.samples)
            if sample.gates and not (calibrated and sample.calibrates)
        ]
        return in_split(judging, split)

    def spread(self, most: int, split: Split = Split.ALL) -> list[int]:
        """The indices of at most so many gated samples, evenly spaced from first to last."""
        indices = [index for index, _ in self.gated(split=split)]
        places = np.linspace(0, len(indices) - 1, min(most, len(indices)))
        return [indices[round(place)] for place in places]

    def calibration(self) -> Sequence[Tensors]:
        """The inputs to calibrate on, each read when it is asked for."""
        return _Inputs(self, [i for i, sample in enumerate(self.samples) if sample.calibrates])

    def timed_index(self, profile: int = 0) -> int:
        """The index of the first sample that a profile is timed on."""
        return self.timed_indices(profile)[0]

    def timed_indices(self, profile: int = 0) -> list[int]:
        """Those of all such samples. Only a task whose time depends on values has several."""
        return [i for i, sample in enumerate(self.samples) if profile in sample.times]

    def timed_inputs(self, batch: int | None = None, profile: int = 0) -> Tensors:
        """The sample at the opt shapes, its rows repeated or cut to make up `batch`."""
        inputs = self.inputs(self.timed_index(profile))
        if batch:
            for name in self.info.profiles[profile].batched:
                inputs[name] = np.resize(inputs[name], (batch, *inputs[name].shape[1:]))
        return inputs

    def write(self, index: int, inputs: Tensors, reference: Tensors | None) -> None:
        """Store one sample's tensors."""
        for number, spec in enumerate(self.info.inputs):
            np.save(self.folder / f"{index}.in.{number}.npy", inputs[spec.name])
        if reference:
            for number, spec in enumerate(self.info.outputs):
                np.save(self.folder / f"{index}.out.{number}.npy", reference[spec.name])

    def add_notes(self, notes: Sequence[str]) -> None:
        """Store more for the user to know."""
        self._add_texts(_NOTES, notes)

    def add_warnings(self, warnings: Sequence[str]) -> None:
        """Store more reasons why passing the gate proves little."""
        self._add_texts(_WARNINGS, warnings)

    def _add_texts(self, name: str, more: Sequence[str]) -> None:
        if more:
            (self.folder / name).write_bytes(msgspec.json.encode([*self._texts(name), *more]))

    def finish(self, samples: Sequence[Sample]) -> None:
        """Store the list of samples, which makes the workload ready."""
        (self.folder / _MANIFEST).write_bytes(msgspec.json.encode(samples))

    def _read(self, prefix: str, specs: Sequence[TensorSpec]) -> Tensors:
        return {
            spec.name: np.asarray(np.load(self.folder / f"{prefix}.{number}.npy", mmap_mode="c"))
            for number, spec in enumerate(specs)
        }


class _Inputs(Sequence[Tensors]):
    """Some samples' inputs. Each mapped file holds a descriptor, so they are not kept open."""

    def __init__(self, workload: Workload, indices: list[int]) -> None:
        self._workload = workload
        self._indices = indices

    def __len__(self) -> int:
        return len(self._indices)

    def __getitem__(self, place: int | slice) -> Any:
        if isinstance(place, slice):
            return _Inputs(self._workload, self._indices[place])
        return self._workload.inputs(self._indices[place])
