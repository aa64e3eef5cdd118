"""Gathers or generates the samples, and runs the reference on them before any build."""

import os
import shutil
from dataclasses import dataclass, replace
from functools import cached_property

from routetune.configs.settings import Settings
from routetune.configs.values import Shapes
from routetune.evaluators.errors import ModelError, first_line
from routetune.evaluators.model import files
from routetune.evaluators.model.fingerprint import sample_files
from routetune.evaluators.model.generate import Generator
from routetune.evaluators.model.reference import Reference
from routetune.evaluators.model.samples import Tensors, read_inputs, read_references
from routetune.evaluators.model.specs import ModelInfo
from routetune.evaluators.model.workload import Sample, Workload
from routetune.evaluators.rewrites.normalize import infer_shapes, inline_functions

_MOST_HELD_OUT = 32


@dataclass
class _Entry:
    sample: Sample
    inputs: Tensors
    reference: Tensors | None = None

    @property
    def shapes(self) -> Shapes:
        return {name: value.shape for name, value in self.inputs.items()}


def prepare(settings: Settings, workload: Workload) -> None:
    """Fill the workload's folder. It appears whole or not at all."""
    if workload.is_ready:
        return
    draft = replace(workload, folder=workload.folder.with_suffix(f".{os.getpid()}"))
    draft.folder.mkdir(parents=True, exist_ok=True)
    try:
        _Preparation(settings, workload.info).fill(draft)
        if not workload.is_ready:  # Another sweep may have got there first.
            shutil.rmtree(workload.folder, ignore_errors=True)
            draft.folder.rename(workload.folder)
    finally:
        shutil.rmtree(draft.folder, ignore_errors=True)


class _Preparation:
    def __init__(self, settings: Settings, info: ModelInfo) -> None:
        assert settings.model is not None
        self.settings = settings
        self.model = settings.model
        self.info = info

    def fill(self, workload: Workload) -> None:
        entries = self.given() or self.generated()
        profile = self.info.profile
        corners = {"opt": profile.opt, "min": profile.min, "max": profile.max}
        for bound, shapes in corners.items():
            if all(entry.shapes != shapes for entry in entries):
                sample = Sample(f"a generated sample at the {bound} shapes")
                entries.append(_Entry(sample, self.generator.sample(shapes)))
        at_corners = [next(e for e in entries if e.shapes == s) for s in corners.values()]
        at_corners[0].sample = replace(at_corners[0].sample, timed=True)
        entries += self.calibration(entries, at_corners)
        for index, entry in enumerate(entries):
            computed = entry.sample.gates and entry.reference is None
            workload.write(index, entry.inputs, self.run(entry) if computed else entry.reference)
        workload.finish([entry.sample for entry in entries])

    def given(self) -> list[_Entry]:
        inputs, reference = self.settings.inputs, self.settings.reference
        if inputs is None:
            return []
        samples = zip(sample_files(inputs), read_inputs(inputs, self.info.inputs), strict=True)
        entries = [_Entry(Sample(file.name), tensors) for file, tensors in samples]
        if reference is not None:
            references = read_references(reference, self.info.outputs)
            if len(references) != len(entries):
                raise ModelError(
                    f"--inputs has {len(entries)} samples and --reference has {len(references)}. "
                    "Give one reference for each; they are paired in order of file name."
                )
            for entry, outputs in zip(entries, references, strict=True):
                entry.reference = outputs
        return entries

    def generated(self) -> list[_Entry]:
        opt = self.info.profile.opt
        return [
            _Entry(Sample("generated sample 1"), self.generator.sample(opt)),
            _Entry(Sample("generated sample 2"), self.generator.sample(opt, padded=True)),
        ]

    def calibration(self, entries: list[_Entry], at_corners: list[_Entry]) -> list[_Entry]:
        """Set part of the user's samples aside, or return others to calibrate on."""
        only = Sample("calibration", gates=False, calibrates=True)
        if self.settings.calibration is not None:
            samples = read_inputs(self.settings.calibration, self.info.inputs)
            return [_Entry(only, tensors) for tensors in samples]
        given = entries[: len(sample_files(self.settings.inputs))] if self.settings.inputs else []
        spare = [e for e in given if all(e is not corner for corner in at_corners)]
        held_out = spare[::2][: min(_MOST_HELD_OUT, len(given) // 2)]
        for entry in held_out:
            entry.sample = replace(entry.sample, calibrates=True)
        if held_out:
            return []
        try:
            return [_Entry(replace(only, label="generated"), e.inputs) for e in self.generated()]
        except ModelError:
            return []  # Only 8-bit routes need them, and those then ask for --calibration.

    def run(self, entry: _Entry) -> Tensors:
        reference = self.reference
        try:
            return reference.run(entry.inputs)
        except Exception as error:  # ONNX Runtime's errors share no base class.
            raise ModelError(
                f"The model does not run on {entry.sample.label}: {first_line(error)} "
                "Check --shapes, or give valid samples with --inputs."
            ) from None

    @cached_property
    def reference(self) -> Reference:
        try:
            return Reference(self.model)
        except Exception as error:
            raise ModelError(
                f"ONNX Runtime cannot load {self.model} to compute the reference: "
                f"{first_line(error)} Give the expected outputs with --inputs and --reference, "
                "at the min, opt and max shapes."
            ) from None

    @cached_property
    def generator(self) -> Generator:
        model = files.load(self.model)
        inline_functions(model)
        infer_shapes(model)
        return Generator(model, self.info.inputs, self.settings.seed)
