"""A CTC model: each frame's likeliest token, without repeats and blanks."""

from collections.abc import Sequence

import numpy as np

from routetune.evaluators.data.raw import waveforms
from routetune.evaluators.errors import ModelError
from routetune.evaluators.model.tensors import Array, Tensors
from routetune.evaluators.tasks.transcribe.task import Transcribe
from routetune.evaluators.tasks.transcribe.transcript import Transcript


class Ctc(Transcribe):
    """Hears a piece in one call."""

    scores = ("wer",)

    def hear(self, pieces: Sequence[Array], language: str | None) -> Transcript:
        if language is not None:
            raise ModelError("A CTC model has no choice of language. Leave language out.")
        return Transcript([self._text_of(each) for each in pieces])

    def _text_of(self, samples: Array) -> str:
        specs = waveforms.audio_inputs(self.info.inputs, self.steps)
        inputs = waveforms.tensors(samples, self.steps, specs)
        (texts,) = self.postprocess(inputs, self.run(inputs)).values()
        return str(texts[0])

    def postprocess(self, inputs: Tensors, outputs: Tensors) -> Tensors:
        name = next(spec.name for spec in self.info.outputs if "logit" in spec.name)
        letters = self.steps.letters
        rows = map(without_repeats, outputs[name].argmax(axis=-1))
        return {name: np.array(["".join(letters[t] for t in r if t < len(letters)) for r in rows])}


def without_repeats(tokens: Array) -> Array:
    """The first token of each run."""
    return np.asarray(tokens[np.diff(tokens, prepend=-1) != 0])
