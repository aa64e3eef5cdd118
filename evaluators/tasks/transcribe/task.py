"""Reads a caller's audio, and has it heard in pieces that the model takes."""

from numbers import Real
from typing import Any

from routetune.evaluators.data.raw import waveforms
from routetune.evaluators.data.raw.processor import AudioSteps, Processor
from routetune.evaluators.model.specs import ModelInfo
from routetune.evaluators.model.tensors import Array
from routetune.evaluators.tasks.base import Task


class Transcribe(Task):
    """A speech recogniser: a CTC model in one file, or an encoder and a decoder."""

    calls = ("transcribe",)
    needs = "a speech recogniser with its vocabulary, and a sweep with audio as --inputs"

    @classmethod
    def recognises(cls, info: ModelInfo, processor: Processor) -> bool:
        if processor.audio is None:
            return False
        has_scores = any("logit" in spec.name for spec in info.outputs)
        return bool(info.parts or (processor.audio.letters and has_scores))

    @classmethod
    def for_model(cls, info: ModelInfo) -> type[Task]:
        from routetune.evaluators.tasks.transcribe.attending import Attending
        from routetune.evaluators.tasks.transcribe.ctc import Ctc

        return Attending if info.parts else Ctc

    def transcribe(
        self, audio: Any, *, sample_rate: int | None = None, language: str | None = None
    ) -> Any:
        """Return the text of a file, of its bytes or of an array of samples; a list for a list.

        A model that has a choice of `language`, such as "en", detects it by default.
        """
        if isinstance(audio, list | tuple) and not (audio and isinstance(audio[0], Real)):
            return [self.transcribe(a, sample_rate=sample_rate, language=language) for a in audio]
        samples = waveforms.of(audio, sample_rate, self.steps.sample_rate)
        heard = (self.hear(piece, language) for piece in waveforms.pieces(samples, self.steps))
        return " ".join(" ".join(heard).split())

    @property
    def steps(self) -> AudioSteps:
        """What is done to a clip."""
        assert self.processor.audio is not None
        return self.processor.audio

    def hear(self, samples: Array, language: str | None) -> str:
        """The text of a piece that fits the model."""
        raise NotImplementedError


TASK = Transcribe
