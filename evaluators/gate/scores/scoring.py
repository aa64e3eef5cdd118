"""Scores an engine on a workload, beside the reference."""

import math
import tempfile
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from routetune.evaluators.data.samples.workload import Split, Workload, in_split, is_held_out
from routetune.evaluators.gate.accuracy import Accuracy, Fault
from routetune.evaluators.gate.scores import structure
from routetune.evaluators.gate.scores.base import Batch
from routetune.evaluators.gate.scores.baseline import Baseline
from routetune.evaluators.gate.scores.bound import ScoreCheck
from routetune.evaluators.gate.scores.result import ScoreResult
from routetune.evaluators.gate.scores.rows import Rows, Spool
from routetune.evaluators.gate.scores.stopping import CLEAR_MARGIN, Stopper, only
from routetune.evaluators.model.tensors import Tensors
from routetune.evaluators.tasks.base import Case, Task

Compare = Callable[[Case], None]
"""Takes each answer that has a stored reference, for the outputs that the score does not read."""


def check(
    task: Task,
    workload: Workload,
    bound: ScoreCheck,
    compare: Compare,
    calibrated: bool,
    split: Split,
) -> Accuracy:
    """The engine's score, or a Fault. Its loss is the relative drop, or 0 where it does better."""
    if bound.sample_bounds is not None:
        return _replay(task, workload, bound.sample_bounds, compare)
    result = _Scorer(task, workload, bound, compare).result(calibrated, split)
    return Accuracy({"drop": max(result.drop, 0.0)}, score=result)


def _replay(
    task: Task, workload: Workload, bounds: Mapping[str, float], compare: Compare
) -> Accuracy:
    """Hold a bundle's engine to the distance from the reference that it had when it was scored."""
    pairs = []
    for index in workload.timed_indices():
        case = Case(
            task.answer(workload.inputs(index)), workload.reference(index), "its sample", index
        )
        structure.require_alike(case, workload.info, counts_may_differ=True)
        compare(case)
        pairs.append((case.found, case.expected))
    found = _distances(pairs)
    losses = {name: found.get(name, math.inf) for name in bounds}
    for name, loss in losses.items():
        if loss > bounds[name]:
            raise Fault(
                f"{name} is {loss:.3g}, and was under {bounds[name]:.3g} when it was scored"
            )
    return Accuracy(losses or {"structure": 0.0})


def _distances(pairs: Sequence[tuple[Tensors, Tensors]]) -> dict[str, float]:
    """How far the outputs on the timed samples are from the reference's, taken together."""
    if len(pairs) == 1:
        return structure.distances(*pairs[0])
    sides = zip(*pairs, strict=True)
    joined = ({n: np.concatenate([each[n] for each in side]) for n in side[0]} for side in sides)
    return structure.distances(*joined)


class _Scorer:
    """One engine's pass over the samples."""

    def __init__(self, task: Task, workload: Workload, bound: ScoreCheck, compare: Compare) -> None:
        self._compare = compare
        self._task = task
        self._workload = workload
        self._bound = bound
        self._samples = workload.samples
        self._baseline = Baseline.load(workload)
        self._score = self._baseline.score
        self._timed = workload.timed_indices()
        self._on_timed: dict[int, tuple[Tensors, Tensors]] = {}

    def result(self, calibrated: bool, split: Split) -> ScoreResult:
        """Check the samples that have no labels, and then score the others."""
        reference = self._rows(calibrated, split)
        if not reference.chosen:
            raise Fault("no sample is left to score")
        gated = [(index, sample) for index, sample in enumerate(self._samples) if sample.gates]
        for index, sample in in_split(gated, split):
            if not (sample.scored and self._task.scores_stored_samples):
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
        timed = [self._on_timed[index] for index in sorted(self._on_timed)]
        return replace(result, sample_losses=_distances(timed) if timed else {})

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

        def answer() -> Tensors:
            in_turn = sample.profiles[position % len(sample.profiles)]
            return self._checked(index, 0 if index in self._timed else in_turn)

        outputs = self._task.outputs_to_score(inputs, answer)
        if not self._task.scores_stored_samples:
            structure.require_usable(outputs, sample.label)
        if self._baseline.is_postprocessed:
            outputs = self._task.postprocess(inputs, outputs)
        return Batch(inputs, outputs, self._baseline.sizes[index])

    def _checked(self, index: int, profile: int) -> Tensors:
        outputs = self._task.answer(self._workload.inputs(index), profile)
        case = Case(outputs, self._workload.reference(index), self._samples[index].label, index)
        may_differ = self._score.counts_may_differ
        structure.require_alike(case, self._workload.info, counts_may_differ=may_differ)
        self._compare(case)
        if index in self._timed and profile == 0:
            self._on_timed[index] = outputs, case.expected
        return outputs
