"""Transcribes audio with a bundle's engine, through the processor that the bundle carries."""

from collections.abc import Callable
from numbers import Real
from pathlib import Path
from typing import Any

import numpy as np

from routetune.evaluators.data.raw import waveforms
from routetune.evaluators.data.raw.processor import PROCESSOR, AudioSteps, Processor
from routetune.evaluators.errors import ModelError
from routetune.evaluators.model.specs import ModelInfo
from routetune.evaluators.model.tensors import Array, Tensors


def transcribed(
    audio: Any, sample_rate: int | None, steps: AudioSteps, hear: Callable[[Array], str]
) -> Any:
    """The text of a clip, or a list for a list. `hear` takes a piece that fits the model."""
    if isinstance(audio, list | tuple) and not (audio and isinstance(audio[0], Real)):
        return [transcribed(each, sample_rate, steps, hear) for each in audio]
    samples = waveforms.of(audio, sample_rate, steps.sample_rate)
    return " ".join(" ".join(map(hear, waveforms.pieces(samples, steps))).split())


class CtcTranscriber:
    """Takes each frame's likeliest token, and drops repeats and blanks."""

    def __init__(self, folder: Path, info: ModelInfo, run: Callable[[Tensors], Tensors]) -> None:
        steps = Processor.load(folder).audio if (folder / PROCESSOR).is_file() else None
        scores = [spec.name for spec in info.outputs if "logit" in spec.name]
        if steps is None or not steps.letters or not scores:
            raise ModelError(
                "This bundle cannot transcribe. That takes a speech recogniser that was swept "
                "with audio as --inputs, and with its vocab.json. Call `run` instead."
            )
        self._steps = steps
        self._output = scores[0]
        self._inputs = waveforms.audio_inputs(info.inputs, steps)
        self._run = run

    def transcribe(self, audio: Any, sample_rate: int | None) -> Any:
        """The text of a clip, or a list for a list."""
        return transcribed(audio, sample_rate, self._steps, self._hear)

    def _hear(self, samples: Array) -> str:
        outputs = self._run(waveforms.tensors(samples, self._steps, self._inputs))
        tokens = outputs[self._output][0].argmax(axis=-1)
        letters = self._steps.letters
        changes = tokens[np.diff(tokens, prepend=-1) != 0]
        return "".join(letters[token] for token in changes if token < len(letters))
