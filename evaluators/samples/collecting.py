"""Gathers the user's samples, and generates those that are lacking."""

import contextlib
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

import numpy as np

from routetune.configs.settings import Settings
from routetune.configs.sources import Source
from routetune.evaluators.errors import ModelError
from routetune.evaluators.model import files
from routetune.evaluators.model.specs import BOUNDS, ModelInfo, Profile, TensorSpec
from routetune.evaluators.model.tensors import Array, Tensors
from routetune.evaluators.rewrites.normalize import infer_shapes, inline_functions
from routetune.evaluators.samples import reading, roles
from routetune.evaluators.samples.expected import Oracle, SampleError
from routetune.evaluators.samples.generate import Generator
from routetune.evaluators.samples.workload import Sample

_MOST_HELD_OUT = 32


@dataclass
class Entry:
    sample: Sample
    inputs: Tensors
    reference: Tensors | None = None


class Supply:
    def __init__(self, settings: Settings, info: ModelInfo) -> None:
        self.settings, self.info, self.oracle = settings, info, Oracle(settings, info)

    def read(self, sources: tuple[Source, ...]) -> list[tuple[str, Tensors]]:
        stored = reading.read(sources, self.info.inputs, "input")
        samples = reading.checked_inputs(stored, self.info.inputs, self.info.decoder, self.settings)
        labels = (Path(each.origin).name for each in stored)
        return list(zip(labels, samples, strict=True))

    @cached_property
    def generator(self) -> Generator:
        assert self.settings.model is not None
        model = files.load(self.settings.model)
        inline_functions(model)
        infer_shapes(model)
        return Generator(model, self.info.inputs, self.settings.seed)


class Samples(Supply):
    def read(self, sources: tuple[Source, ...]) -> list[tuple[str, Tensors]]:
        return [(label, self.completed(sample)) for label, sample in super().read(sources)]

    def completed(self, sample: Tensors) -> Tensors:
        """With generated values for the inputs that it leaves out."""
        if len(sample) == len(self.info.inputs):
            return sample
        profiles = self.info.profiles
        profile = next((each for each in profiles if each.takes(sample)), profiles[0])
        return self.generator.sample(profile) | sample

    def entries(self) -> list[Entry]:
        entries = self.given() or self.generated()
        count, at_corners = len(entries) if self.settings.inputs else 0, []
        for number, profile in enumerate(self.info.profiles):
            for bound in ("opt", "min", "max"):
                entry = next((e for e in entries if _is_at(e.inputs, profile, bound)), None)
                if entry is None:
                    label = f"a generated sample at the {bound} shapes"
                    entries.append(
                        entry := self.entry(label, self.generator.sample(profile, bound))
                    )
                if bound == "opt":
                    entry.sample = replace(entry.sample, times=(*entry.sample.times, number))
                at_corners.append(entry)
        spare = [e for e in entries[:count] if all(e is not corner for corner in at_corners)]
        return entries + self.calibration(spare[::2][: min(_MOST_HELD_OUT, count // 2)])

    def entry(self, label: str, inputs: Tensors) -> Entry:
        """A sample is gated in every profile that takes it."""
        numbers = tuple(n for n, profile in enumerate(self.info.profiles) if profile.takes(inputs))
        return Entry(Sample(label, numbers), inputs)

    def given(self) -> list[Entry]:
        entries = [self.entry(*sample) for sample in self.read(self.settings.inputs)]
        if all(source.function for source in self.settings.reference):
            return entries
        references = reading.read(self.settings.reference, self.info.outputs, "output")
        if len(references) != len(entries):
            raise ModelError(
                f"--inputs has {len(entries)} samples and --reference has {len(references)}. "
                "Give one reference for each; they are paired in order of file name."
            )
        for entry, outputs in zip(entries, references, strict=True):

            def shape(spec: TensorSpec, entry: Entry = entry) -> tuple[int, ...] | None:
                with contextlib.suppress(ModelError):
                    return self.oracle.run(entry.inputs, entry.sample.label)[spec.name].shape
                return None

            entry.reference = outputs.checked(self.info.outputs, "output", shape)
            if len(entry.reference) < len(self.info.outputs):  # The gate takes every output.
                computed = self.oracle.run(entry.inputs, entry.sample.label)
                entry.reference = computed | entry.reference
        return entries

    def generated(self) -> list[Entry]:
        """Where normal floats give no finite answer, narrower ranges are tried."""
        profile, generator, tried = self.info.profiles[0], self.generator, []
        for generator.domain in (None, roles.UNIT, roles.ABOVE_ONE):
            entry = self.entry("generated sample 1", generator.sample(profile))
            entry.reference = self.oracle.run(entry.inputs, entry.sample.label)
            tried.append(entry)
            if not any(_is_lost(value) for value in entry.reference.values()):
                break
        else:
            generator.domain, entry = None, tried[0]
        padded = self.entry("generated sample 2", generator.sample(profile, padded=True))
        try:
            padded.reference = self.oracle.run(padded.inputs, padded.sample.label)
        except SampleError:  # An integer that is no mask, and may not be zero.
            padded = self.entry(padded.sample.label, generator.sample(profile))
        return [entry, padded]

    def calibration(self, held_out: list[Entry]) -> list[Entry]:
        """Set part of the user's samples aside, or return others to calibrate on."""
        only = Sample("calibration", (), calibrates=True)
        if self.settings.calibration:
            return [Entry(only, tensors) for _, tensors in self.read(self.settings.calibration)]
        for entry in held_out:
            entry.sample = replace(entry.sample, calibrates=True)
        return [
            Entry(replace(only, label="generated"), self.generator.sample(profile, padded=padded))
            for profile in (() if held_out else self.info.profiles)
            for padded in (False, True)
        ]


def _is_at(inputs: Tensors, profile: Profile, bound: str) -> bool:
    values = ((inputs[n], bounds[BOUNDS.index(bound)]) for n, bounds in profile.values.items())
    same_values = all(
        np.array_equal(given.ravel(), np.array(v, given.dtype)) for given, v in values
    )
    return same_values and reading.shapes_of(inputs) == getattr(profile, bound)


def _is_lost(value: Array) -> bool:
    return value.dtype.kind == "f" and bool(np.isnan(value).any())
