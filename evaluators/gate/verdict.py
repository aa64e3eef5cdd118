"""The accuracy check over a workload. It holds one sample at a time."""

import itertools
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np

from routetune.evaluators.data.samples.workload import Numbered, Split, Workload
from routetune.evaluators.gate import tokens
from routetune.evaluators.gate.accuracy import Accuracy
from routetune.evaluators.gate.auto.hints import Hints
from routetune.evaluators.gate.comparison import compare, fault
from routetune.evaluators.gate.criteria import Criteria
from routetune.evaluators.gate.scores import scoring
from routetune.evaluators.gate.tokens import Judged
from routetune.evaluators.gate.warnings import weak_spots
from routetune.evaluators.generation.opening import host_loop
from routetune.evaluators.model.specs import Decoder
from routetune.evaluators.model.tensors import Tensors
from routetune.evaluators.tasks.generate import texts

__all__ = ["Run", "check", "compare", "weak_spots"]

Run = Callable[[Tensors, int], Tensors]
"""Takes inputs, and the number of the profile to run them in."""


def check(
    run: Run,
    workload: Workload,
    criteria: Criteria,
    *,
    calibrated: bool,
    split: Split = Split.ALL,
    generate: tokens.Generate | None = None,
) -> Accuracy:
    """Score an engine, or else compare it on every sample and keep each check's worst loss.

    A decoder also answers the workload's texts, in `generate` or else in a loop over `run`.
    """
    if criteria.score:
        return scoring.check(
            run, workload, criteria.score, calibrated=calibrated, split=split, generate=generate
        )
    info = workload.info
    gate = _Gate(run, workload, criteria, Hints.of(workload))
    judging = gate.judge_all(workload.gated(calibrated=calibrated, split=split))
    if answered := texts.read(workload, split):
        generate = generate or host_loop(run, info).finish
        judging = itertools.chain(judging, tokens.judge_texts(generate, answered, info, criteria))
    judged = []
    for each in judging:
        if each.accuracy.fault:
            return Accuracy({}, f"{each.accuracy.fault}, on {each.label}")
        judged.append(each)
    if info.decoder and info.decoder.max_context:
        return tokens.pooled(_worst(judged), judged, has_texts=bool(answered))
    return _worst(judged)


def _worst(judged: list[Judged]) -> Accuracy:
    losses: dict[str, float] = {}
    places: dict[str, str] = {}
    for each in judged:
        for name, loss in each.accuracy.losses.items():
            if name not in losses or loss > losses[name]:
                losses[name] = loss
                if name in each.accuracy.places:
                    places[name] = f"{each.accuracy.places[name]}, on {each.label}"
    return Accuracy(losses, None if losses else "no output was compared", places)


def _chains(samples: Numbered) -> Iterator[Numbered]:
    """Each sample, with the decoder's steps that follow it."""
    chain: Numbered = []
    for index, sample in samples:
        if chain and not sample.follows:
            yield chain
            chain = []
        chain.append((index, sample))
    if chain:
        yield chain


@dataclass(frozen=True)
class _Gate:
    """One engine, and what it is held to."""

    run: Run
    workload: Workload
    criteria: Criteria
    hints: Hints

    def judge_all(self, samples: Numbered) -> Iterator[Judged]:
        for chain in _chains(samples):
            _, sample = chain[0]
            positions = sum(self._positions(index) for index, _ in chain)
            for profile in sample.profiles:
                yield Judged(self.judge(chain, profile), sample.label, positions)

    def _positions(self, index: int) -> int:
        decoder = self.workload.info.decoder
        return math.prod(self.workload.reference(index)[decoder.logits].shape[:2]) if decoder else 1

    def judge(self, chain: Numbered, profile: int) -> Accuracy:
        workload, (index, _) = self.workload, chain[0]
        if workload.info.decoder and len(chain) > 1:
            return self._judge_steps(chain, profile, workload.info.decoder)
        outputs = self.run(workload.inputs(index), profile)
        hints = self.hints.at(workload, index)
        specs = workload.info.outputs
        return compare(outputs, workload.reference(index), specs, self.criteria, hints)

    def _judge_steps(self, chain: Numbered, profile: int, decoder: Decoder) -> Accuracy:
        """Later steps get the engine's own cache. The logits of all are judged together."""
        specs = self.workload.info.outputs
        cache: Tensors = {}
        found, expected = [], []
        for index, sample in chain:
            step_profile = sample.profiles[0] if sample.follows else profile
            outputs = self.run(self.workload.inputs(index) | cache, step_profile)
            reference = self.workload.reference(index)
            if problem := fault(outputs, reference, specs, self.criteria):
                return Accuracy({}, problem)
            cache = {past: outputs[present] for past, present in decoder.cache.items()}
            found.append(outputs[decoder.logits])
            expected.append(reference[decoder.logits].copy())  # A mapped file stays open.
        outputs = outputs | {decoder.logits: np.concatenate(found, axis=1)}
        reference = reference | {decoder.logits: np.concatenate(expected, axis=1)}
        return compare(outputs, reference, specs, self.criteria)
