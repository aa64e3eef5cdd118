"""Keeps the log-probability of each token of an answer, and of its likeliest rivals."""

import numpy as np

from routetune.evaluators.generation.request import Sampler
from routetune.evaluators.model.tensors import Array

MOST_RIVALS = 20  # As in OpenAI's API.
Scored = tuple[int, float]


class LogprobRecorder:
    """A sampler that notes what the model gave, before any penalty or temperature."""

    def __init__(self, sampler: Sampler | None, rivals: int) -> None:
        self.chosen: list[Scored] = []
        self.rivals: list[list[Scored]] = []
        """For each token, the likeliest at its place, best first."""
        self._sampler = sampler
        self._count = rivals

    def __call__(self, logits: Array) -> int:
        token = self._sampler(logits) if self._sampler else int(logits.argmax())
        shifted = logits.astype(np.float32) - logits.max()
        logprobs = shifted - np.log(np.exp(shifted).sum())
        count = min(self._count, len(logits))
        best = np.argpartition(logprobs, -count)[-count:].tolist() if count else []
        best.sort(key=lambda each: (-logprobs[each], each))
        self.rivals.append([(each, float(logprobs[each])) for each in best])
        self.chosen.append((token, float(logprobs[token])))
        return token
