"""Scores an engine on a workload, beside the reference."""

import math
import tempfile
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import numpy as np

from routetune.evaluators.data.samples.workload import Split, Workload, in_split, is_held_out
from routetune.evaluators.gate.accuracy import Accuracy
from routetune.evaluators.gate.scores import decoding, structure
from routetune.evaluators.gate.scores.base import Batch
from routetune.evaluators.gate.scores.baseline import Baseline
from routetune.evaluators.gate.scores.bound import ScoreCheck
from routetune.evaluators.gate.scores.result import ScoreResult
from routetune.evaluators.gate.scores.rows import Rows, Spool
from routetune.evaluators.gate.scores.stopping import CLEAR_MARGIN, Stopper, only
from routetune.evaluators.gate.scores.structure import Fault
from routetune.evaluators.gate.tokens import Generate
from routetune.evaluators.model.decoder import IDS
from routetune.evaluators.model.tensors import Tensors

Run = Callable[[Tensors, int], Tensors]


def check(
    run: Run,
    workload: Workload,
    bound: ScoreCheck,
    *,
    calibrated: bool,
    split: Split = Split.ALL,
    generate: Generate | None = None,
) -> Accuracy:
    """The engine's score. Its loss is the relative drop, or 0 where it scores better.

    `generate` is a decoder's own loop.
    """
    try:
        if bound.sample_bounds is not None:
            return _replay(run, workload, bound.sample_bounds)
        result = _Scorer(run, workload, bound, generate).result(calibrated, split)
    except Fault as fault:
        return Accuracy({}, str(fault))
    return Accuracy({"drop": max(result.drop, 0.0)}, score=result)


def _replay(run: Run, workload: Workload, bounds: Mapping[str, float]) -> Accuracy:
    """Hold a bundle's engine to the distance from the reference that it had when it was scored."""
    outputs, reference = run(workload.inputs(0), 0), workload.reference(0)
    structure.require_alike(outputs, reference, workload.info, counts_may_differ=True)
    found = structure.distances(outputs, reference)
    losses = {name: found.get(name, math.inf) for name in bounds}
    for name, loss in losses.items():
        if loss > bounds[name]:
            raise Fault(
                f"{name} is {loss:.3g}, and was under {bounds[name]:.3g} when it was scored"
            )
    return Accuracy(losses or {"structure": 0.0})


class _Scorer:
    """One engine's pass over the samples."""

    def __init__(
        self, run: Run, workload: Workload, bound: ScoreCheck, generate: Generate | None
    ) -> None:
        self._generate = generate
        self._run = run
        self._workload = workload
        self._bound = bound
        self._samples = workload.samples
        self._baseline = Baseline.load(workload)
        self._score = self._baseline.score
        self._timed = next(i for i, sample in enumerate(self._samples) if 0 in sample.times)
        self._sample_losses: dict[str, float] = {}

    def result(self, calibrated: bool, split: Split) -> ScoreResult:
        """Check the samples that have no labels, and then score the others."""
        reference = self._rows(calibrated, split)
        if not reference.chosen:
            raise Fault("no sample is left to score")
        gated = [(index, sample) for index, sample in enumerate(self._samples) if sample.gates]
        for index, sample in in_split(gated, split):
            if self._workload.info.decoder or not sample.scored:
                for profile in sample.profiles:
                    self._checked(index, profile)
        with tempfile.TemporaryDirectory() as folder:
            engine = replace(reference, recorded=Spool(Path(folder, "records")))
            stopped = self._record_all(engine, reference)
            if stopped:
                return stopped
            result = self._compared(engine, reference, reference.chosen)
            unseen = [index for index in reference.chosen if not self._samples[index].calibrates]
            if calibrated and 0 < len(unseen) < len(reference.chosen):
                result = replace(result, unseen=self._compared(engine, reference, unseen))
        return replace(result, sample_losses=self._sample_losses)

    def _rows(self, calibrated: bool, split: Split) -> Rows:
        """The rows that count. Where there is only one sample, its rows are split instead."""
        scored = [(index, self._samples[index]) for index in self._baseline.sizes]
        if calibrated and split is not Split.ALL:
            scored = [(index, sample) for index, sample in scored if not sample.calibrates]
        if len(scored) > 1 or split is Split.ALL:
            return self._baseline.rows(self._workload, [i for i, _ in in_split(scored, split)])
        index = scored[0][0]
        every = range(self._baseline.sizes[index])
        own = [row for row in every if is_held_out(row) == (split is Split.HELD_OUT)]
        return replace(self._baseline.rows(self._workload, []), chosen={index: own} if own else {})

    def _record_all(self, engine: Rows, reference: Rows) -> ScoreResult | None:
        """Run the samples in shuffled order. Return a result only for a clear loser."""
        allowed = self._bound.allowed_drop(self._baseline.reference, self._score.lower_is_better)
        limit = max(allowed, 0) + CLEAR_MARGIN
        stopper = Stopper(self._score, engine, reference, limit)
        done: list[int] = []
        for index in np.random.default_rng(0).permutation(list(reference.chosen)).tolist():
            truth = reference.truth.get(index)
            engine.recorded.add(index, self._score.record(self._answered(index, len(done)), truth))
            done.append(index)
            if stopper.stops_after(done):
                return replace(self._compared(engine, reference, done), stopped_above=limit)
        return None

    def _compared(self, engine: Rows, reference: Rows, indices: Collection[int]) -> ScoreResult:
        result = self._score.compare(only(engine, indices), only(reference, indices))
        if not math.isfinite(result.drop):
            raise Fault(f"its {self._bound.label} over {result.rows:,} rows is {result.value}")
        return result

    def _answered(self, index: int, position: int) -> Batch:
        """The engine's answers. Samples that several profiles take go to each in turn."""
        inputs = self._workload.inputs(index)
        sample = self._samples[index]
        if not self._workload.info.decoder:
            profile = (
                0 if index == self._timed else sample.profiles[position % len(sample.profiles)]
            )
            return Batch(inputs, self._checked(index, profile), self._baseline.sizes[index])

        def step(tensors: Tensors, profile: int) -> Tensors:
            outputs = self._run(tensors, profile)
            with _blamed_on(sample.label):
                structure.require_usable(outputs, self._workload.info)
            return outputs

        info = self._workload.info
        if self._generate is None:
            outputs = decoding.logits_of(step, info, inputs[IDS])
        else:
            outputs = decoding.logits_in_the_loop(step, self._generate, info, inputs[IDS])
            if not all((logits < np.inf).all() for logits in outputs.values()):
                raise Fault(f"its logits have NaN or infinity in the loop, on {sample.label}")
        return Batch(inputs, outputs, self._baseline.sizes[index])

    def _checked(self, index: int, profile: int) -> Tensors:
        outputs = self._run(self._workload.inputs(index), profile)
        reference = self._workload.reference(index)
        may_differ = self._score.counts_may_differ
        with _blamed_on(self._samples[index].label):
            structure.require_alike(
                outputs, reference, self._workload.info, counts_may_differ=may_differ
            )
        if (index, profile) == (self._timed, 0):
            self._sample_losses = structure.distances(outputs, reference)
        return outputs


@contextmanager
def _blamed_on(label: str) -> Iterator[None]:
    try:
        yield
    except Fault as fault:
        raise Fault(f"{fault}, on {label}") from None
