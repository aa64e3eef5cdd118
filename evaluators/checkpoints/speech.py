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
from routetune.evaluators.data.raw.processor import TOKENIZER, VOCABULARY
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
    extractor = transformers.AutoFeatureExtractor.from_pretrained(folder, **loading.LOCAL)
    rate = extractor.sampling_rate
    clips = [_clip(round(seconds * rate)) for seconds in _CLIPS_S]
    made = (extractor(clip, sampling_rate=rate, return_tensors="np") for clip in clips)
    theirs = [np.asarray(each[model.main_input_name], np.float32) for each in made]
    try:
        processor = configuration.read(folder, in_parts=model.config.is_encoder_decoder)
    except ModelError as error:
        loading.copy_settings(folder, target)  # Raw data are then refused with this cause.
        return theirs, [str(error)], None
    if processor and processor.audio:
        steps = processor.audio
        ours = [waveforms.prepare(clip[: steps.max_samples], steps)[None] for clip in clips]
        if all(map(_agree, ours, theirs)):
            processor.save(target)
            name = TOKENIZER if processor.answer else VOCABULARY
            if (folder / name).is_file():
                shutil.copyfile(folder / name, target / name)
            tokenizer = text.own_tokenizer(folder) if (target / name).is_file() else None
            is_recogniser = processor.answer or type(model).__name__.endswith("ForCTC")
            if not (tokenizer and is_recogniser):
                return theirs, [], None
            return theirs, [], answers.transcripts(model, extractor, tokenizer, clips[0])
    return theirs, [f"Its {type(extractor).__name__} is not built in, so give .npz files."], None


def _agree(ours: Array, theirs: Array) -> bool:
    return ours.shape == theirs.shape and np.allclose(ours, theirs, atol=_TOLERANCE)


def _clip(length: int) -> Array:
    """A rising tone in noise."""
    tone = np.sin(np.linspace(0, np.sqrt(length), length) ** 2)
    return (0.3 * tone + np.random.default_rng(0).normal(0, 0.02, length)).astype(np.float32)
