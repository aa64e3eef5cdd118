"""The samples of a sweep and their reference outputs, stored once for all workers."""

import json
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from pathlib import Path

import numpy as np

from routetune.evaluators.model.specs import ModelInfo, TensorSpec
from routetune.evaluators.model.tensors import Tensors

_MANIFEST = "samples.json"


@dataclass(frozen=True)
class Sample:
    label: str
    profiles: Sequence[int]
    """Those that it is gated in."""
    times: Sequence[int] = ()
    """Those that are timed on it."""
    calibrates: bool = False
    follows: bool = False
    """Whether it is a decoder's next step, and takes its cache from the sample before."""

    @property
    def gates(self) -> bool:
        return bool(self.profiles)


@dataclass(frozen=True)
class Workload:
    """Files are numbered: a tensor's name never becomes a path."""

    folder: Path
    info: ModelInfo

    @property
    def is_ready(self) -> bool:
        return (self.folder / _MANIFEST).exists()

    @property
    def files(self) -> list[Path]:
        return [self.folder / _MANIFEST, *self.folder.glob("*.npy")]

    @property
    def samples(self) -> list[Sample]:
        return [Sample(**entry) for entry in json.loads((self.folder / _MANIFEST).read_text())]

    def inputs(self, index: int) -> Tensors:
        return self._read(f"{index}.in", self.info.inputs)

    def reference(self, index: int) -> Tensors:
        return self._read(f"{index}.out", self.info.outputs)

    def gated(self, *, calibrated: bool = False) -> list[tuple[int, Sample]]:
        """An engine that was calibrated is judged only on samples that it has not seen."""
        samples = enumerate(self.samples)
        return [(i, s) for i, s in samples if s.gates and not (calibrated and s.calibrates)]

    def calibration(self) -> list[Tensors]:
        return [self.inputs(i) for i, sample in enumerate(self.samples) if sample.calibrates]

    def timed_index(self, profile: int = 0) -> int:
        return next(i for i, sample in enumerate(self.samples) if profile in sample.times)

    def timed_inputs(self, batch: int | None = None, profile: int = 0) -> Tensors:
        """The sample at the opt shapes, its rows repeated or cut to make up `batch`."""
        inputs = self.inputs(self.timed_index(profile))
        for name in self.info.profiles[profile].batched if batch else ():
            inputs[name] = np.resize(inputs[name], (batch or 1, *inputs[name].shape[1:]))
        return inputs

    def write(self, index: int, inputs: Tensors, reference: Tensors | None) -> None:
        for number, spec in enumerate(self.info.inputs):
            np.save(self.folder / f"{index}.in.{number}.npy", inputs[spec.name])
        for number, spec in enumerate(self.info.outputs if reference else ()):
            np.save(self.folder / f"{index}.out.{number}.npy", (reference or {})[spec.name])

    def finish(self, samples: Sequence[Sample]) -> None:
        (self.folder / _MANIFEST).write_text(json.dumps([asdict(sample) for sample in samples]))

    def _read(self, prefix: str, specs: Sequence[TensorSpec]) -> Tensors:
        return {
            spec.name: np.asarray(np.load(self.folder / f"{prefix}.{number}.npy", mmap_mode="c"))
            for number, spec in enumerate(specs)
        }
