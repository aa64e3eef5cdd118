"""A workload while it is being filled."""

from dataclasses import replace
from functools import cached_property
from typing import Any

from routetune.configs.settings import Settings
from routetune.evaluators.data.samples.expected import ReferenceRunner
from routetune.evaluators.data.samples.generate import Generator
from routetune.evaluators.data.samples.reader import Reader
from routetune.evaluators.data.samples.workload import Sample, Workload
from routetune.evaluators.model import files, optional_inputs
from routetune.evaluators.model.normalize import infer_shapes, inline_functions
from routetune.evaluators.model.tensors import Tensors

_MOST_SET_ASIDE = 32


class Draft:
    """Writes each sample to disk as it comes, and keeps only what it is to be used for."""

    def __init__(self, settings: Settings, workload: Workload) -> None:
        self.settings = settings
        self.workload = workload
        self.info = workload.info
        self.reader = Reader(settings, self.info.inputs, self.info.outputs)
        self.reference = ReferenceRunner(settings, self.info)
        self.samples: list[Sample] = []

    @cached_property
    def generator(self) -> Generator:
        """Makes up the inputs that the user does not give."""
        assert self.settings.model is not None
        model = files.load(self.settings.model)
        optional_inputs.detach_defaults(model, self.info.inputs)
        inline_functions(model)
        infer_shapes(model)
        return Generator(model, self.info.inputs, self.settings.seed)

    def add(self, sample: Sample, inputs: Tensors, reference: Tensors | None = None) -> int:
        """Store a sample and return its index. One that gates gets a reference if it has none."""
        if sample.gates and reference is None:
            reference = self.reference.run(inputs, sample.label, is_generated=sample.is_generated)
        self.workload.write(len(self.samples), inputs, reference)
        self.samples.append(sample)
        return len(self.samples) - 1

    def add_calibration(self, inputs: Tensors, *, generated: bool) -> None:
        """Store a sample that only calibrates."""
        label = "generated" if generated else "calibration"
        self.add(Sample(label, (), calibrates=True, generated=generated), inputs)

    def change(self, index: int, **uses: Any) -> None:
        """Give a stored sample other uses."""
        self.samples[index] = replace(self.samples[index], **uses)

    def set_aside(self, spare: list[int], read: int) -> bool:
        """Calibrate on at most half of the samples read, evenly spaced. False if none is spare."""
        candidates = spare[::2]
        count = min(_MOST_SET_ASIDE, read // 2, len(candidates))
        for place in range(count):
            index = candidates[place * len(candidates) // count]
            self.change(index, calibrates=True)
            while (index := index + 1) < len(self.samples) and self.samples[index].follows:
                self.change(index, calibrates=True)
        return count > 0
