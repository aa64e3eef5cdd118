"""The samples of a decoder."""

import shutil
from dataclasses import replace

import numpy as np

from routetune.evaluators.data.samples.draft import Draft
from routetune.evaluators.data.samples.workload import Sample
from routetune.evaluators.errors import ModelError
from routetune.evaluators.model import companions
from routetune.evaluators.model.specs import BOUNDS
from routetune.evaluators.model.steps import DECODE, IDS, PREFILL, Steps
from routetune.evaluators.model.tensors import Array, Tensors
from routetune.evaluators.tasks.generate import prompt_files, reference_texts

_FED_BACK_STEPS = 4
# A longer cache repeats one of this length, which spares the reference a long prefill.
_COMPUTED_CACHE_TOKENS = 128


class PromptCollector:
    """Fills a decoder's workload: prompts, each followed by the reference's own greedy steps.

    A score feeds each prompt's own tokens instead, so under one most prompts are stored alone.
    """

    def __init__(self, draft: Draft) -> None:
        self._draft = draft
        self._settings = draft.settings
        self._info = draft.info
        draft.reader = prompt_files.reader_for(
            draft.settings, draft.info.inputs, draft.info.outputs
        )
        self._prefill = draft.info.profiles[PREFILL]
        self._model = Steps.of(draft.info)
        self._decoder = self._model.decoder
        self._corners: dict[tuple[int, ...], int] = {}
        """The first prompt of each of the min, opt and max shapes."""

    def collect(self) -> None:
        """Store the samples that gate, time and calibrate engines."""
        settings = self._settings
        if settings.reference and not settings.reference[0].function:
            raise ModelError("A decoder's reference is computed step by step. Drop --reference.")
        read = [
            self._add_prompt(Sample(label, (), generated=False, scored=True), each[IDS])
            for label, each in prompt_files.read(self._draft.reader, settings.inputs)
        ]
        for bound in ("opt", "min", "max"):
            shape = self._shape(bound)
            if shape not in self._corners:
                label = f"a generated prompt at the {bound} shapes"
                sample = Sample(label, (), generated=True, scored=not read and bound == "opt")
                self._add_prompt(sample, self._tokens(shape), with_steps=bound == "opt")
        self._draft.change(self._corners[self._shape("opt")], times=(PREFILL,))
        for bound in BOUNDS:
            self._add_decode_step(bound)
        self._add_calibration(read)
        if not settings.score:
            self._add_answers(read)
        self._add_tokenizer()
        if not read:
            label = "a generated prompt that was held out"
            sample = Sample(label, (), generated=True, scored=True, reserved=True)
            self._add_prompt(sample, self._tokens(self._shape("opt")))

    def _add_prompt(self, sample: Sample, ids: Array, *, with_steps: bool = True) -> int:
        first = len(self._draft.samples)
        if ids.shape in map(self._shape, BOUNDS):
            self._corners.setdefault(ids.shape, first)
        if self._settings.score and self._corners.get(ids.shape) != first:
            return self._draft.add(sample, self._step(ids, {}))
        steps = 0
        if with_steps and not self._settings.score:
            steps = min(_FED_BACK_STEPS, self._decoder.new_tokens - 1)
        sample = replace(sample, profiles=(PREFILL,))
        outputs: Tensors = {}
        for _ in range(1 + steps):
            inputs = self._step(ids, outputs)
            outputs = self._draft.reference.run(inputs, sample.label)
            self._draft.add(sample, inputs, outputs)
            ids = outputs[self._decoder.logits][:, -1:].argmax(-1)
            sample = replace(sample, profiles=(DECODE,), follows=True, scored=False)
        return first

    def _add_decode_step(self, bound: str) -> None:
        shapes = getattr(self._info.profiles[DECODE], bound)
        past, axis = next(iter(self._model.length_axes.items()))
        before = shapes[past][axis]
        ids = self._tokens((shapes[IDS][0], min(before, _COMPUTED_CACHE_TOKENS) + 1))
        label = f"a generated step after {before} tokens (see --new-tokens)"
        outputs = self._draft.reference.run(self._step(ids[:, :-1], {}), label)
        cache = {
            name: value.take(range(before), self._model.length_axes[name], mode="wrap")
            for name, value in self._model.next_cache(outputs).items()
        }
        times = (DECODE,) if bound == "opt" else ()
        sample = Sample(label, (DECODE,), times, generated=True)
        self._draft.add(sample, self._model.inputs(ids[:, -1:], cache))

    def _add_answers(self, read: list[int]) -> None:
        spaced = read[:: max(1, len(read) // reference_texts.USUAL_PROMPTS)][
            : reference_texts.MOST_PROMPTS
        ]
        prompts = [self._draft.workload.inputs(index)[IDS][0].tolist() for index in spaced]
        reference_texts.store(
            self._draft, prompts, lambda length: self._tokens((1, length))[0].tolist()
        )

    def _add_tokenizer(self) -> None:
        assert self._settings.model is not None
        tokenizer = companions.find(self._settings.model.parent, companions.TOKENIZER)
        if tokenizer.is_file():
            shutil.copyfile(tokenizer, self._draft.workload.folder / companions.TOKENIZER)

    def _add_calibration(self, read: list[int]) -> None:
        draft = self._draft
        spare = [index for index in read if index not in self._corners.values()]
        if self._settings.calibration:
            for _, each in prompt_files.read(draft.reader, self._settings.calibration):
                draft.add_calibration(self._step(each[IDS], {}), generated=False)
        elif not draft.set_aside(spare, len(read)):
            ids = self._tokens(self._shape("opt"))
            draft.add_calibration(self._step(ids, {}), generated=True)

    def _shape(self, bound: str) -> tuple[int, ...]:
        """A prompt that fills the context has too many logits to store. An answer to one is."""
        if bound == "max":
            return self._model.max_rows, self._model.tuned_prompt
        return tuple(getattr(self._prefill, bound)[IDS])

    def _step(self, ids: Array, last: Tensors) -> Tensors:
        return self._model.inputs(ids, self._model.next_cache(last) if last else None)

    def _tokens(self, shape: tuple[int, ...]) -> Array:
        spec = next(spec for spec in self._info.inputs if spec.name == IDS)
        return np.asarray(self._draft.generator.tensor(spec, {spec.name: shape}), spec.dtype)
