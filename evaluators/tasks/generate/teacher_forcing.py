"""Feeds a decoder given tokens in place of its own, and keeps its logits."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from routetune.evaluators.data.samples.workload import Numbered, Workload
from routetune.evaluators.generation.host_batch import Call
from routetune.evaluators.generation.request import Feeder, Request
from routetune.evaluators.model.steps import PREFILL, Steps
from routetune.evaluators.model.tensors import Array, Tensors
from routetune.evaluators.tasks.base import Case
from routetune.evaluators.tasks.generate.texts import Text

_GENERATED_TOKENS = 16


@dataclass(frozen=True)
class TeacherForcing:
    """One decoder, by its plain calls and by its scheduler."""

    model: Steps
    call: Call
    finish: Callable[[Sequence[Request]], None]

    def on_steps(self, workload: Workload, samples: Numbered) -> Iterator[Case]:
        """Each prompt with the steps that follow it, which get the engine's own cache."""
        for chain in _chains(samples):
            for profile in chain[0][1].profiles:
                yield from self._on_chain(workload, chain, profile)

    def on_texts(self, texts: Sequence[Text]) -> Iterator[Case]:
        """The reference's own answers, as many at once as the scheduler takes."""
        name = self.model.decoder.logits
        pairs = [(text, Feeder(text.tokens[len(text.prompt) :])) for text in texts]
        requests = [Request(text.prompt, len(text.tokens), feeder) for text, feeder in pairs]
        # The longest goes alone: in a batch, every row would be padded to its length.
        for group in filter(None, (requests[:1], requests[1:])):
            self.finish(group)
        for text, feeder in pairs:
            found, expected = np.stack(feeder.rows)[None], np.asarray(text.logits)[None]
            yield Case({name: found}, {name: expected}, text.label, positions=len(feeder.rows))

    def logits_of(self, ids: Array, keeps_only_last: bool) -> Array:
        """The logits after every token of a batch, whose end is fed to the scheduler.

        The scheduler computes no logits within a prompt, so those come from one plain call.
        """
        length = ids.shape[1]
        prompt = 1 if keeps_only_last else max(1, length - _GENERATED_TOKENS)
        # The logits after the last token need one more, which nothing reads.
        fed = [(row[:prompt], Feeder([*row[prompt:], 0])) for row in ids.tolist()]
        self.finish([Request(start, length + 1, feeder) for start, feeder in fed])
        logits = np.array([feeder.rows for _, feeder in fed])
        if prompt == 1:
            return logits
        outputs = self.call(self.model.inputs(np.ascontiguousarray(ids[:, : prompt - 1])), PREFILL)
        return np.concatenate([outputs[self.model.decoder.logits], logits], axis=1)

    def _on_chain(self, workload: Workload, chain: Numbered, profile: int) -> Iterator[Case]:
        """Each step's form is checked before its cache is used. The logits are judged together."""
        name, label = self.model.decoder.logits, chain[0][1].label
        cache: Tensors = {}
        found, expected = [], []
        for index, sample in chain:
            own_profile = sample.profiles[0] if sample.follows else profile
            outputs = self.call(workload.inputs(index) | cache, own_profile)
            reference = workload.reference(index)
            yield Case(outputs, reference, label, is_measured=False)
            cache = self.model.next_cache(outputs)
            found.append(outputs[name])
            expected.append(reference[name].copy())  # A mapped file stays open.
        outputs = outputs | {name: np.concatenate(found, axis=1)}
        reference = reference | {name: np.concatenate(expected, axis=1)}
        alone = index if len(chain) == 1 else None
        yield Case(outputs, reference, label, alone, math.prod(reference[name].shape[:2]))


def _chains(samples: Numbered) -> Iterator[Numbered]:
    chain: Numbered = []
    for index, sample in samples:
        if chain and not sample.follows:
            yield chain
            chain = []
        chain.append((index, sample))
    if chain:
        yield chain
