"""Runs a model in parts as it was given, for the reference's answers and each part's samples."""

from collections.abc import Sequence
from contextlib import closing
from dataclasses import replace
from pathlib import Path

import numpy as np

from routetune.configs.settings import Settings
from routetune.evaluators import backends
from routetune.evaluators.backends.program import EngineFile, Program
from routetune.evaluators.data.samples.draft import Draft
from routetune.evaluators.data.samples.workload import Sample
from routetune.evaluators.errors import ModelError, RouteFailure
from routetune.evaluators.generation.encoder_decoder import stepping_part
from routetune.evaluators.generation.request import Feeder, Request
from routetune.evaluators.model import layout
from routetune.evaluators.model.steps import IDS
from routetune.evaluators.model.tensors import Array
from routetune.evaluators.tasks.encoder_decoder.base import SOURCE, TEXT, EncoderDecoderTask
from routetune.evaluators.tasks.encoder_decoder.examples import Examples
from routetune.evaluators.tasks.encoder_decoder.inspection import inspect
from routetune.evaluators.tasks.encoder_decoder.recording import (
    BATCHES,
    CALIBRATION,
    INPUTS,
    Recorder,
)

# A decoder's sample holds the encoder's keys and values: 18 MB for the smallest Whisper.
_RECORDED_EXAMPLES = 5
_CALIBRATION_EXAMPLES = 16
_TIMED_EXAMPLES = 3
_COMPARED_TOKENS = 4


def collect(kind: type[EncoderDecoderTask], draft: Draft) -> None:
    """Fill the workload of the whole, and put the parts' samples in folders within it."""
    try:
        with closing(_as_given(draft.settings)) as parts:
            recorder = Recorder(parts)
            task = kind(recorder.program, inspect(draft.settings), draft.workload.folder)
            _Collector(task, recorder, draft).collect()
    except RouteFailure as failure:
        raise ModelError(
            f"The parts in {draft.settings.model} do not run together: {failure}. Check that they "
            "and the processor are all of one model."
        ) from None


def _as_given(settings: Settings) -> Program:
    """The files as they are, under ONNX Runtime's own defaults on the CPU."""
    assert settings.model is not None
    (backend,) = backends.candidates("onnxruntime", "cpu", settings.plugins)
    files = layout.files_in(settings.model).items()
    return Program.open({n: EngineFile(backend, path, {"layout": "on"}, path) for n, path in files})


class _Collector:
    """One pass of the reference over the examples."""

    def __init__(self, task: EncoderDecoderTask, recorder: Recorder, draft: Draft) -> None:
        self._task = task
        self._recorder = recorder
        self._draft = draft
        self._folder = draft.workload.folder

    def collect(self) -> None:
        examples = Examples(Path(self._draft.settings.inputs[0].path))
        answers, lengths = zip(*map(self._add, examples), strict=True)
        if not any(any(map(str.isalnum, each)) for each in examples.labels or answers):
            raise ModelError("Neither labels nor the model's answers hold a word. Check --inputs.")
        if examples.labels:
            np.save(self._draft.workload.labels, examples.labels)
        self._recorder.store_shares(self._draft.workload)
        for number in _spread(lengths, _TIMED_EXAMPLES):
            self._draft.change(number, times=(0,))
        for number in _spread(lengths, _RECORDED_EXAMPLES):
            self._save_calls(examples[number], self._folder / INPUTS)
        self._save_extremes(examples[0], " ".join(answers))
        for source in self._draft.settings.calibration:
            own = Examples(Path(source.path))
            for number in _spread(range(len(own)), _CALIBRATION_EXAMPLES):
                self._save_calls(own[number], self._folder / CALIBRATION)

    def _add(self, example: Array) -> tuple[str, int]:
        """Store an example with its answer. Return that, and how many calls it took."""
        self._recorder.begin()
        inputs = {SOURCE: example[None]}
        outputs = self._task.answer(inputs)
        label = f"sample {len(self._draft.samples) + 1}"
        self._draft.add(Sample(label, (0,), generated=False, scored=True), inputs, outputs)
        return str(outputs[TEXT][0]), self._recorder.calls.total()

    def _save_calls(self, example: Array, folder: Path) -> None:
        """Save each part's middle call and its last. The first that is saved is the one to time."""
        self._recorder.begin()
        self._task.reply(example)
        made = self._recorder.calls
        self._recorder.begin(folder, lambda part, call: call in (made[part] // 2, made[part] - 1))
        self._task.reply(example)

    def _save_extremes(self, example: Array, said: str) -> None:
        """Save the smallest calls and the largest, so that each part is gated on all that can come.

        The data are repeated to make the longest text and the longest answer.
        """
        task, folder = self._task, self._folder / INPUTS
        steps, stepper = task.answer_steps, stepping_part(task.info.parts)
        shortest, longest = task.extreme_sources(example)
        spoken = task.tokenizer.encode_raw(said[:10_000])
        first, *rest = np.resize([steps.prefix[0], *spoken], steps.max_tokens + 1).tolist()
        self._recorder.begin(folder, lambda part, call: call == 0)
        task.finish([Request([first], 3, Feeder(rest), source=shortest)])
        last = steps.max_tokens - (1 if stepper == layout.DECODER else 2)
        self._recorder.begin(folder, lambda part, call: call == (last if part == stepper else 0))
        task.finish([Request([first], steps.max_tokens + 1, Feeder(rest), source=longest)])
        self._save_batch([shortest, longest], [first, *rest], last)

    def _save_batch(self, sources: Sequence[Array], tokens: list[int], last: int) -> None:
        """Save the largest step of two requests together, if each then gets its own logits."""
        task, stepper = self._task, stepping_part(self._task.info.parts)
        part = task.info.parts[stepper]
        rows = next((spec.dims or (1,))[0] for spec in part.inputs if spec.name == IDS)
        if isinstance(rows, int):
            return
        parts = {**task.info.parts, stepper: replace(part, takes_batches=True)}
        batching = type(task)(task.program, replace(task.info, parts=parts), task.folder)

        def logits(own: EncoderDecoderTask, length: int) -> Array:
            feeders = [Feeder(tokens[1:]), Feeder(tokens[::-1])]
            pairs = zip(feeders, sources, strict=True)
            own.finish([Request(tokens[:1], length, feeder, source=each) for feeder, each in pairs])
            return np.array([feeder.rows[:_COMPARED_TOKENS] for feeder in feeders])

        self._recorder.begin()
        length = min(_COMPARED_TOKENS, len(tokens))
        alone = logits(task, length)
        try:
            together = logits(batching, length)
        except RouteFailure:
            return
        if np.allclose(together, alone, atol=1e-3 * alone.std()):
            # Each request's first token may take a call of this part too.
            call = last + (stepper == layout.DECODER)
            self._recorder.begin(self._folder / BATCHES, lambda *made: made == (stepper, call))
            logits(batching, len(tokens))


def _spread(lengths: Sequence[int], count: int) -> list[int]:
    """The numbers of so many examples, at even ranks of their lengths. The median comes first."""
    ranked = sorted(range(len(lengths)), key=lengths.__getitem__)
    count = min(count, len(ranked))
    chosen = [ranked[(2 * place + 1) * len(ranked) // (2 * count)] for place in range(count)]
    return [chosen.pop(count // 2), *chosen]
