"""Speech models' features, and the encoders that take a clip's samples."""

import shutil
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import transformers

from routetune.evaluators.checkpoints import answers, loading, text
from routetune.evaluators.checkpoints.subject import Questions, Subject, of_one_call
from routetune.evaluators.data.raw import configuration, waveforms
from routetune.evaluators.data.raw.processor import TOKENIZER, VOCABULARY, AudioSteps, Processor
from routetune.evaluators.errors import ModelError
from routetune.evaluators.model.tensors import Array

_CLIPS_S = (1.0, 0.3, 2.1)
_TOLERANCE = 1e-3


def encoder(model: Any, folder: Path, target: Path) -> Subject:
    """A model such as wav2vec2, with any head. It takes one clip at a time, and so no mask."""
    clips, notes, questions = features(model, folder, target)
    batches = [{model.main_input_name: clip} for clip in clips]
    subject = of_one_call(model, lambda inputs: model(**inputs), batches, {1: "samples"})
    return replace(subject, notes=notes, questions=questions)


def features(
    model: Any, folder: Path, target: Path
) -> tuple[list[Array], list[str], Questions | None]:
    """The library's inputs for some test clips, notes, and what to ask of a speech recogniser.

    The processor is put beside the export, if it gives the same.
    """
    own, in_parts = OwnExtractor(folder, model.main_input_name), model.config.is_encoder_decoder
    if notes := own.save(target, in_parts=in_parts):
        return own.inputs, notes, None
    answers_in_steps = Processor.load(target).answer is not None
    has_words = (target / (TOKENIZER if answers_in_steps else VOCABULARY)).is_file()
    tokenizer = text.own_tokenizer(folder) if has_words else None
    if not (tokenizer and (answers_in_steps or type(model).__name__.endswith("ForCTC"))):
        return own.inputs, [], None
    return own.inputs, [], answers.transcripts(model, own.library, tokenizer, own.clips[0])


class OwnExtractor:
    """A checkpoint's feature extractor, and what it makes of some clips. It needs no weights."""

    def __init__(self, folder: Path, input_name: str) -> None:
        self._folder = folder
        self.library = transformers.AutoFeatureExtractor.from_pretrained(folder, **loading.LOCAL)
        rate = self.library.sampling_rate
        self.clips = [_clip(round(seconds * rate)) for seconds in _CLIPS_S]
        made = (self.library(clip, sampling_rate=rate, return_tensors="np") for clip in self.clips)
        self.inputs = [np.asarray(each[input_name], np.float32) for each in made]

    def save(self, target: Path, *, in_parts: bool) -> list[str]:
        """Put ours beside the export, or return why it cannot stand in."""
        folder = self._folder
        try:
            processor = configuration.read(folder, in_parts=in_parts)
        except ModelError as error:
            loading.copy_settings(folder, target)  # Raw data are then refused with this cause.
            return [str(error)]
        if not (processor and processor.audio and self._gives_the_same(processor.audio)):
            return [f"Its {type(self.library).__name__} is not built in, so give .npz files."]
        processor.save(target)
        name = TOKENIZER if processor.answer else VOCABULARY
        if (folder / name).is_file():
            shutil.copyfile(folder / name, target / name)
        return []

    def _gives_the_same(self, steps: AudioSteps) -> bool:
        ours = [waveforms.prepare(clip[: steps.max_samples], steps)[None] for clip in self.clips]
        return all(map(_agree, ours, self.inputs))


def _agree(ours: Array, theirs: Array) -> bool:
    return ours.shape == theirs.shape and np.allclose(ours, theirs, atol=_TOLERANCE)


def _clip(length: int) -> Array:
    """A rising tone in noise."""
    tone = np.sin(np.linspace(0, np.sqrt(length), length) ** 2)
    return (0.3 * tone + np.random.default_rng(0).normal(0, 0.02, length)).astype(np.float32)
