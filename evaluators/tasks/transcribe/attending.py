"""A speech model whose decoder attends to an encoded clip, as Whisper's does."""

from collections.abc import Sequence

import numpy as np

from routetune.evaluators.data.raw import languages, waveforms
from routetune.evaluators.errors import ModelError, some
from routetune.evaluators.generation.rules import usual_new_tokens
from routetune.evaluators.generation.sampling import Sampling
from routetune.evaluators.model.tensors import Array
from routetune.evaluators.tasks.encoder_decoder.base import EncoderDecoderTask
from routetune.evaluators.tasks.transcribe.task import Transcribe
from routetune.evaluators.tasks.transcribe.transcript import Transcript


class Attending(Transcribe, EncoderDecoderTask):
    """Hears a piece by generating its text."""

    def hear(self, pieces: Sequence[Array], language: str | None) -> Transcript:
        steps = self.answer_steps
        prefix = steps.prefix
        if language is not None:
            token = steps.languages.get(languages.code(str(language)))
            if token is None:
                known = some(sorted(steps.languages), 12) or "no choice of one"
                raise ModelError(f"The model has no language {language!r}. It has {known}.")
            prefix = (prefix[0], token, *(steps.after_language or prefix[2:]))
        length = len(prefix) + usual_new_tokens(steps, len(prefix), steps.max_tokens)
        sources = (waveforms.prepare(each, self.steps) for each in pieces)
        requests = [self.request(each, prefix, length, Sampling()) for each in sources]
        return Transcript(requests, self.shared, self.tokenizer.decode, len(prefix))

    def reply(self, example: Array) -> str:
        return str(self.transcribe(example))

    def warming_sources(self) -> list[Array]:
        return [waveforms.prepare(np.zeros(self.steps.max_samples or 1, np.float32), self.steps)]

    def extreme_sources(self, example: Array) -> tuple[Array, Array]:
        features = waveforms.prepare(example[: self.steps.max_samples], self.steps)
        return features, features
