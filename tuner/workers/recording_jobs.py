"""The job that runs a model in parts as it was given, and records what each part is called with."""

from collections.abc import Mapping
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from routetune.configs import atomic, encoding
from routetune.configs.errors import MachineError
from routetune.configs.settings import Settings
from routetune.evaluators import backends
from routetune.evaluators.data.raw import waveforms
from routetune.evaluators.data.raw.processor import TOKENIZER, Processor
from routetune.evaluators.data.raw.tokenizing import Tokenizer
from routetune.evaluators.errors import ModelError, RouteFailure
from routetune.evaluators.gate.scores.speech import words
from routetune.evaluators.model import layout
from routetune.evaluators.parts import recording
from routetune.evaluators.parts.examples import Example, Examples
from routetune.evaluators.parts.model import LOGITS, Decoding, OpenPart
from routetune.evaluators.parts.recording import Recorder, Recording

if TYPE_CHECKING:
    from routetune.runtime.parts import LoadedParts

INPUTS, CALIBRATION = "inputs", "calibration"
# A decoder's sample holds the encoder's keys and values: 18 MB for the smallest Whisper.
_RECORDED_EXAMPLES = 5
_CALIBRATION_EXAMPLES = 16
_TIMED_EXAMPLES = 3


@dataclass(frozen=True)
class RecordParts:
    """Makes a folder with the reference's answers, and the samples of each part."""

    settings: Settings
    target: Path
    doing = "running the whole model"

    def run(self) -> None:
        from routetune.runtime.parts import LoadedParts

        settings = self.settings
        assert settings.model is not None and settings.processor_folder is not None
        try:
            with ExitStack() as closing, atomic.draft_folder(self.target) as draft:
                recorder = Recorder(_opened(settings, closing))
                model = LoadedParts(recorder.parts, settings.processor_folder, closing)
                summary = _record(model, recorder, settings, draft)
                (draft / recording.SUMMARY).write_text(encoding.encode(summary), "utf-8")
                atomic.keep(draft, self.target.name)
        except (RouteFailure, MachineError) as error:
            raise ModelError(
                f"The parts in {settings.model} do not run together: {error.__cause__ or error}. "
                "Check that they and the processor are all of one model."
            ) from None


def _opened(settings: Settings, closing: ExitStack) -> Mapping[str, OpenPart]:
    """The files as they are, under ONNX Runtime's own defaults on the CPU."""
    from routetune.evaluators.model import files, signature
    from routetune.runtime.parts import open_part

    assert settings.model is not None
    (backend,) = backends.candidates("onnxruntime", "cpu", settings.plugins)
    parts = {}
    paths = layout.files_in(settings.model)
    for name, path in paths.items():
        graph = files.load(path)
        inputs, outputs = signature.inputs(graph), signature.outputs(graph)
        is_last = name == list(paths)[-1]
        lacks_cache = is_last and not any(spec.name.startswith("past") for spec in inputs)
        if lacks_cache or (name != layout.ENCODER and LOGITS not in (s.name for s in outputs)):
            raise ModelError(
                f"{path} is no decoder with logits and a cache. Export the model with a task that "
                "ends in -with-past, or name one file to tune it alone."
            )
        parts[name] = open_part(backend.open(path, {"layout": "on"}, path), inputs, closing)
    return parts


def _record(
    model: "LoadedParts", recorder: Recorder, settings: Settings, folder: Path
) -> Recording:
    examples = Examples(Path(settings.inputs[0].path))
    answers, lengths = [], []
    for number in range(len(examples)):
        recorder.begin(folder, lambda part, call: False)
        answers.append(model.answer(examples[number]))
        lengths.append(recorder.calls.total())
    if not any(words(each) for each in examples.labels or answers):
        raise ModelError("Neither labels nor the model's answers hold a word. Check --inputs.")
    total_s = sum(recorder.seconds.values())
    shares = {name: seconds / total_s for name, seconds in recorder.seconds.items()}
    for number in recording.spread(lengths, _RECORDED_EXAMPLES):
        _save_calls(model, recorder, examples[number], folder / INPUTS)
    _save_extremes(recorder, settings, examples, " ".join(answers), folder / INPUTS)
    for source in settings.calibration:
        own = Examples(Path(source.path))
        for number in recording.spread(range(len(own)), _CALIBRATION_EXAMPLES):
            _save_calls(model, recorder, own[number], folder / CALIBRATION)
    return Recording(tuple(answers), shares, tuple(recording.spread(lengths, _TIMED_EXAMPLES)))


def _save_calls(model: "LoadedParts", recorder: Recorder, example: Example, folder: Path) -> None:
    """Save each part's middle call and its last. The first that is saved is the one to time."""
    recorder.begin(folder, lambda part, call: False)
    model.answer(example)
    counts = recorder.calls
    recorder.begin(folder, lambda part, call: call in (counts[part] // 2, counts[part] - 1))
    model.answer(example)


def _save_extremes(
    recorder: Recorder, settings: Settings, examples: Examples, said: str, folder: Path
) -> None:
    """Save the smallest calls and the largest, so that each part is gated over all that can come.

    The data are repeated to make the longest text and the longest answer.
    """
    from routetune.runtime import text

    assert settings.processor_folder is not None
    steps = Processor.load(settings.processor_folder)
    assert steps.answer is not None
    first = examples[0]
    if isinstance(first, str):
        assert steps.text is not None and steps.text.max_tokens is not None
        ids = np.array(Tokenizer(settings.processor_folder, steps.text).encode(first))
        shortest, longest = ids[-1:], np.resize(ids, steps.text.max_tokens)
    else:
        assert steps.audio is not None
        shortest = longest = waveforms.prepare(first[: steps.audio.max_samples], steps.audio)
    spoken = text.Tokenizer(settings.processor_folder / TOKENIZER).encode(said[:10_000])
    tokens = np.resize([steps.answer.prefix[0], *spoken], steps.answer.max_tokens).tolist()

    recorder.begin(folder, lambda part, call: call == 0)
    decoding = Decoding(recorder.parts, shortest)
    for token in tokens[:2]:
        decoding.step(token)
    recorder.begin(folder, lambda part, call: call == 0 and part != list(recorder.parts)[-1])
    decoding = Decoding(recorder.parts, longest)
    for token in tokens[:-1]:
        decoding.step(token)
    recorder.begin(folder, lambda part, call: True)
    decoding.step(tokens[-1])
