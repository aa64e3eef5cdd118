"""A speech model whose decoder attends to an encoded clip, as Whisper's does."""

from routetune.evaluators.data.raw import waveforms
from routetune.evaluators.errors import ModelError, some
from routetune.evaluators.model.tensors import Array
from routetune.evaluators.tasks.encoder_decoder.base import EncoderDecoderTask
from routetune.evaluators.tasks.transcribe.task import Transcribe


class Attending(Transcribe, EncoderDecoderTask):
    """Hears a piece by generating its text."""

    def hear(self, samples: Array, language: str | None) -> str:
        languages = self.answer_steps.languages
        if language is not None and language not in languages:
            known = some(sorted(languages), 12) or "no choice of one"
            raise ModelError(f"The model has no language {language!r}. It has {known}.")
        features = waveforms.prepare(samples, self.steps)
        request = self.request(features, language=languages[language] if language else None)
        self.finish([request])
        return self.tokenizer.decode(request.tokens[len(self.answer_steps.prefix) :])

    def reply(self, example: Array) -> str:
        return str(self.transcribe(example))

    def extreme_sources(self, example: Array) -> tuple[Array, Array]:
        features = waveforms.prepare(example[: self.steps.max_samples], self.steps)
        return features, features
