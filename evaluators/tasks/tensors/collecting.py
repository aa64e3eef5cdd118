"""Gathers the user's samples, and generates those that are lacking."""

import contextlib
import itertools
import statistics
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from routetune.configs.sources import Source
from routetune.evaluators.data.samples import padding, roles
from routetune.evaluators.data.samples.draft import Draft
from routetune.evaluators.data.samples.expected import SampleError
from routetune.evaluators.data.samples.reading import RawSample
from routetune.evaluators.data.samples.workload import Sample
from routetune.evaluators.errors import ModelError
from routetune.evaluators.model.specs import BOUNDS, Profile, TensorSpec, show_shape
from routetune.evaluators.model.tensors import Tensors
from routetune.evaluators.tasks.itemwise import ladder

_MOST_SWITCHES = 16
_FEWEST_ROWS_TO_SPLIT = 16


class Collector:
    """Fills the workload of a model that answers with one call."""

    def __init__(self, draft: Draft) -> None:
        self._draft = draft
        self._settings = draft.settings
        self._info = draft.info
        self._corners: dict[tuple[int, str], int] = {}
        """For each profile's number and bound, the first sample that has those shapes."""

    def collect(self) -> None:
        """Store the samples that gate, time and calibrate engines."""
        if self._settings.inputs:
            self._add_given()
            read = len(self._draft.samples)
        else:
            self._add_generated()
            read = 0
        self._add_corners()
        self._add_ladder()
        self._add_calibration(read)
        if not read:
            self._add_switches()
            self._add_reserved()

    def _add(self, sample: Sample, inputs: Tensors, reference: Tensors | None = None) -> None:
        """A sample is gated in every profile that takes it."""
        profiles = self._info.profiles
        numbers = tuple(n for n, profile in enumerate(profiles) if profile.takes(inputs))
        index = self._draft.add(replace(sample, profiles=numbers), inputs, reference)
        for number, bound in itertools.product(numbers, BOUNDS):
            if _is_at(inputs, profiles[number], bound):
                self._corners.setdefault((number, bound), index)

    def _read(self, sources: tuple[Source, ...]) -> Iterator[tuple[str, Tensors]]:
        """Each sample's label and inputs, with generated values for those that it leaves out."""
        profiles = self._info.profiles
        for label, inputs in self._draft.reader.samples(sources):
            if len(inputs) < len(self._info.inputs):
                profile = next((each for each in profiles if each.takes(inputs)), profiles[0])
                inputs = self._draft.generator.sample(profile) | inputs
            yield label, inputs

    def _add_given(self) -> None:
        reader = self._draft.reader
        files = [source for source in self._settings.reference if not source.function]
        references = reader.stored(files, reader.outputs)
        samples = self._read(self._settings.inputs)
        for paired, (given, stored) in enumerate(itertools.zip_longest(samples, references)):
            if given is None or (files and stored is None):
                input_count = paired + (given is not None) + sum(1 for _ in samples)
                reference_count = paired + (stored is not None) + sum(1 for _ in references)
                raise ModelError(
                    f"--inputs has {input_count} samples and --reference has {reference_count}. "
                    "Give one reference for each; they are paired in order of file name."
                )
            label, inputs = given
            reference = self._given_reference(stored, label, inputs) if stored else None
            self._add(Sample(label, (), generated=False, scored=True), inputs, reference)

    def _given_reference(self, stored: RawSample, label: str, inputs: Tensors) -> Tensors:
        def shape(spec: TensorSpec) -> tuple[int, ...] | None:
            with contextlib.suppress(ModelError):
                return self._draft.reference.run(inputs, label)[spec.name].shape
            return None

        outputs = self._draft.reader.checked(stored, self._draft.reader.outputs, shape)
        if len(outputs) < len(self._info.outputs):  # The gate takes every output.
            return self._draft.reference.run(inputs, label) | outputs
        return outputs

    def _add_generated(self) -> None:
        generator = self._draft.generator
        first = _generated("generated sample 1")
        try:
            inputs, reference = self._first_finite(first.label)
        except SampleError:  # The constant that it tests for may be one that it refuses.
            generator.uses_constants = False
            inputs, reference = self._first_finite(first.label)
        self._add(first, inputs, reference)
        self._add_padded(_generated("generated sample 2"))

    def _first_finite(self, label: str) -> tuple[Tensors, Tensors]:
        """A sample and its reference. Where normal floats give NaN, narrower ranges are tried."""
        generator = self._draft.generator
        tried = []
        for domain in (None, roles.UNIT, roles.ABOVE_ONE):
            generator.domain = domain
            inputs = generator.sample(self._info.profiles[0])
            reference = self._draft.reference.run(inputs, label)
            if not _has_nan(reference):
                return inputs, reference
            tried.append((inputs, reference))
        generator.domain = None
        return tried[0]

    def _add_padded(self, sample: Sample) -> None:
        profile = self._info.profiles[0]
        try:
            self._add(sample, self._draft.generator.sample(profile, padded=True))
        except SampleError:  # An integer that is no mask, and may not be zero.
            self._add(sample, self._draft.generator.sample(profile))

    def _add_corners(self) -> None:
        """Every profile is gated at its min, opt and max shapes, and timed at opt."""
        for number, profile in enumerate(self._info.profiles):
            for bound in ("opt", "min", "max"):
                if (number, bound) not in self._corners:
                    sample = Sample(f"a generated sample at the {bound} shapes", (), generated=True)
                    self._add(sample, self._draft.generator.sample(profile, bound))
                    self._corners.setdefault((number, bound), len(self._draft.samples) - 1)
            timed = self._typical(profile, self._corners[number, "opt"])
            self._corners[number, "opt"] = timed
            self._draft.change(timed, times=(*self._draft.samples[timed].times, number))

    def _add_ladder(self) -> None:
        """The shapes that batches are padded to are gated too: each may get its own kernels."""
        for (rows, tokens), profile in itertools.product(self._info.ladder, self._info.profiles):
            shapes = ladder.shapes_at(profile, rows, tokens)
            if shapes and shapes not in (profile.min, profile.opt, profile.max):
                size = show_shape((rows, tokens)) if tokens else f"{rows} rows"
                sample = Sample(f"a generated sample of {size}", (), generated=True)
                self._add(sample, self._draft.generator.sample(replace(profile, opt=shapes)))

    def _typical(self, profile: Profile, first: int) -> int:
        """Of the user's samples at the opt shapes, the one that is padded most as all of them are.

        An engine may skip padding, so its time depends on how much there is.
        """
        inputs_of = self._draft.workload.inputs
        samples = enumerate(self._draft.samples)
        own = [index for index, sample in samples if not sample.is_generated]
        shares = padding.shares(map(inputs_of, own), self._info.inputs)
        padded = enumerate(own if any(shares) else ())
        at_opt = [n for n, index in padded if _is_at(inputs_of(index), profile, "opt")]
        if not at_opt:
            return first
        usual = statistics.fmean(shares)
        typical = min(at_opt, key=lambda n: abs(shares[n] - usual))
        self._draft.workload.add_notes(
            [f"The timed batch is {shares[typical]:.0%} padding, and your batches {usual:.0%}."]
        )
        return own[typical]

    def _add_switches(self) -> None:
        """A sample on each side of the graph's tests, where the model takes that value."""
        generator = self._draft.generator
        profile = self._info.profiles[0]
        first = self._draft.workload.inputs(0)
        for name, value in itertools.islice(generator.switches(profile), _MOST_SWITCHES):
            if np.array_equal(first[name], value):
                continue
            sample = _generated(f"a generated sample with {name} = {value.item()}")
            inputs = generator.sample(profile) | {name: value}
            with contextlib.suppress(SampleError):  # A branch that stays unreached is named later.
                reference = self._draft.reference.run(inputs, sample.label)
                if not _has_nan(reference):
                    self._add(sample, inputs, reference)

    def _add_reserved(self) -> None:
        """Fresh samples to judge a repair by, so that it may tune on all the others."""
        sample = replace(_generated("a generated sample that was held out"), reserved=True)
        with contextlib.suppress(SampleError):
            self._add(sample, self._draft.generator.sample(self._info.profiles[0]))
            self._add_padded(sample)

    def _add_calibration(self, read: int) -> None:
        draft = self._draft
        if self._settings.calibration:
            for _, inputs in self._read(self._settings.calibration):
                draft.add_calibration(inputs, generated=False)
            return
        at_corners = set(self._corners.values())
        if draft.set_aside([index for index in range(read) if index not in at_corners], read):
            return
        if read and (half := self._half_of_the_rows(draft.workload.inputs(0))):
            draft.add_calibration(half, generated=False)
            return
        for profile, padded in itertools.product(self._info.profiles, (False, True)):
            draft.add_calibration(draft.generator.sample(profile, padded=padded), generated=True)

    def _half_of_the_rows(self, inputs: Tensors) -> Tensors | None:
        """A large batch with each odd row replaced by the one before, which leaves it unseen."""
        rows = max((len(value) for value in inputs.values() if value.ndim > 1), default=0)
        if rows < _FEWEST_ROWS_TO_SPLIT:
            return None
        even = np.arange(rows) // 2 * 2
        batched = [
            spec.name
            for spec in self._info.inputs
            if inputs[spec.name].shape[:1] == (rows,) and not spec.decides_shape
        ]
        return inputs | {name: inputs[name][even] for name in batched}


def _generated(label: str) -> Sample:
    return Sample(label, (), generated=True, scored=True)


def _is_at(inputs: Tensors, profile: Profile, bound: str) -> bool:
    for name, bounds in profile.values.items():
        wanted = np.array(bounds[BOUNDS.index(bound)], inputs[name].dtype)
        if not np.array_equal(inputs[name].ravel(), wanted):
            return False
    return bool({name: value.shape for name, value in inputs.items()} == getattr(profile, bound))


def _has_nan(outputs: Tensors) -> bool:
    return any(value.dtype.kind == "f" and np.isnan(value).any() for value in outputs.values())
