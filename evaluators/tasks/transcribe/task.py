"""Reads a caller's audio, and has it heard in pieces that the model takes."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from itertools import islice
from numbers import Real
from typing import Any

from routetune.evaluators.data.raw import waveforms
from routetune.evaluators.data.raw.processor import AudioSteps, Processor
from routetune.evaluators.model.specs import ModelInfo
from routetune.evaluators.model.tensors import Array
from routetune.evaluators.tasks.base import Task
from routetune.evaluators.tasks.transcribe.transcript import Transcript

_CLIPS_AT_ONCE = 32  # Enough to fill a batch, and a long list is not all held in memory.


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
        self,
        audio: Any,
        *,
        sample_rate: int | None = None,
        language: str | None = None,
        stream: bool = False,
    ) -> Any:
        """Return the text of a file, of its bytes or of an array of samples; a list for a list.

        A model that has a choice of `language`, such as "en", detects it by default. With
        `stream=True`, a clip gives a `Transcript`, to read with `for`, `async for` or `await`.
        """
        is_list = isinstance(audio, list | tuple) and not (audio and isinstance(audio[0], Real))
        clips = (
            waveforms.of(each, sample_rate, self.steps.sample_rate)
            for each in (audio if is_list else [audio])
        )
        heard = (self.hear(list(waveforms.pieces(each, self.steps)), language) for each in clips)
        whole: list[Any] = list(heard) if stream else _texts(heard)
        return whole if is_list else whole[0]

    @property
    def steps(self) -> AudioSteps:
        """What is done to a clip."""
        assert self.processor.audio is not None
        return self.processor.audio

    def hear(self, pieces: Sequence[Array], language: str | None) -> Transcript:
        """The text of a clip, in pieces that fit the model."""
        raise NotImplementedError


def _texts(transcripts: Iterator[Transcript]) -> list[str]:
    texts = []
    while together := list(islice(transcripts, _CLIPS_AT_ONCE)):
        with ExitStack() as stack:
            for each in together:
                stack.enter_context(each).start()
            texts += [each.finish().text for each in together]
    return texts


TASK = Transcribe
