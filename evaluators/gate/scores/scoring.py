"""Scores an engine on a workload, beside the reference."""

import math
import tempfile
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path

import numpy as np

from routetune.evaluators.data.samples.workload import Split, Workload, in_split, is_held_out
from routetune.evaluators.gate.accuracy import Accuracy, Fault
from routetune.evaluators.gate.comparison import fault
from routetune.evaluators.gate.criteria import Check, Criteria
from routetune.evaluators.gate.metrics import AUTO, MISMATCH, Metric
from routetune.evaluators.gate.scores.base import Batch
from routetune.evaluators.gate.scores.baseline import Baseline
from routetune.evaluators.gate.scores.bound import ScoreCheck, ScoreResult
from routetune.evaluators.gate.scores.rows import Rows, Spool
from routetune.evaluators.gate.scores.speech import error_rate
from routetune.evaluators.gate.scores.spread import Spread
from routetune.evaluators.gate.scores.stopping import CLEAR_MARGIN, Stopper
from routetune.evaluators.model.specs import ModelInfo, TensorSpec
from routetune.evaluators.model.tensors import Tensors
from routetune.evaluators.tasks.base import Case, Task


class Scorer:
    """One engine's pass over the samples. `compare` gets each answer that has a reference."""

    def __init__(
        self, task: Task, workload: Workload, bound: ScoreCheck, compare: Callable[[Case], None]
    ) -> None:
        self._task, self._workload, self._bound, self._compare = task, workload, bound, compare
        self._samples = workload.samples
        self._timed = workload.timed_indices()
        self._on_timed: dict[int, Case] = {}
        self._spread = Spread()

    def check(self, calibrated: bool, split: Split) -> Accuracy:
        """The score, or a Fault. Its loss is the relative drop, or 0 where it does better."""
        if self._bound.sample_bounds is not None:
            return self._replay(self._bound.sample_bounds)
        result = self._result(calibrated, split)
        return Accuracy({"drop": max(result.drop, 0.0)}, score=result)

    @cached_property
    def _baseline(self) -> Baseline:
        return Baseline.load(self._workload)

    def _replay(self, bounds: Mapping[str, float]) -> Accuracy:
        """Hold a bundle's engine to the distance from the reference that it had when scored."""
        found = _distances([self._checked(index, 0) for index in self._timed])
        losses = {name: found.get(name, math.inf) for name in bounds}
        for name, loss in losses.items():
            if loss > (most := bounds[name]):
                raise Fault(f"{name} is {loss:.3g}, and was under {most:.3g} when it was scored")
        return Accuracy(losses or {"structure": 0.0})

    def _result(self, calibrated: bool, split: Split) -> ScoreResult:
        """Check the samples that have no labels, and then score the others."""
        reference = self._rows(calibrated, split)
        if not reference.chosen:
            raise Fault("no sample is left to score")
        for index, sample in self._workload.gated(split=split):
            if not (sample.scored and self._task.scores_stored_samples):
                for profile in sample.profiles:
                    self._checked(index, profile)
        with tempfile.TemporaryDirectory() as folder:
            engine = replace(reference, recorded=Spool(Path(folder, "records")))
            others = {
                name: replace(engine, recorded=Spool(Path(folder, "records")))
                for name in self._baseline.companions
            }
            if stopped := self._record_all(engine, reference, others):
                return stopped
            self._spread.require_even()
            result = self._compared(engine, reference, reference.chosen)
            values = {name: self._companion(name, rows) for name, rows in others.items()}
            finite = {name: value for name, value in values.items() if math.isfinite(value)}
            result = replace(result, companions=finite)
            unseen = [index for index in reference.chosen if not self._samples[index].calibrates]
            if calibrated and 0 < len(unseen) < len(reference.chosen):
                result = replace(result, unseen=self._compared(engine, reference, unseen))
        timed = [self._on_timed[index] for index in sorted(self._on_timed)]
        return replace(result, sample_losses=_distances(timed))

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

    def _companion(self, name: str, engine: Rows) -> float:
        other = self._baseline.companions[name]
        reference = replace(other.rows(self._workload, []), chosen=engine.chosen)
        return other.score.value(replace(engine, truth=reference.truth), reference)

    def _record_all(
        self, engine: Rows, reference: Rows, others: Mapping[str, Rows]
    ) -> ScoreResult | None:
        """Run the samples in shuffled order. Return a result only for a clear loser."""
        score = self._baseline.score
        allowed = self._bound.allowed_drop(self._baseline.reference, score.lower_is_better)
        limit = max(allowed, 0) + CLEAR_MARGIN
        stopper = Stopper(score, engine, reference, limit)
        done: list[int] = []
        for index in np.random.default_rng(0).permutation(list(reference.chosen)).tolist():
            batch = self._answered(index, len(done))
            engine.recorded.add(index, score.record(batch, reference.truth.get(index)))
            for name, other in self._baseline.companions.items():
                truth = other.rows(self._workload, []).truth.get(index)
                others[name].recorded.add(index, other.score.record(batch, truth))
            done.append(index)
            if stopper.stops_after(done):
                return replace(self._compared(engine, reference, done), stopped_above=limit)
        return None

    def _compared(self, engine: Rows, reference: Rows, indices: Collection[int]) -> ScoreResult:
        result = self._baseline.score.compare(engine.only(indices), reference.only(indices))
        if not math.isfinite(result.drop):
            raise Fault(f"its {self._bound.label} over {result.rows:,} rows is {result.value}")
        return result

    def _answered(self, index: int, position: int) -> Batch:
        """The engine's answers. Samples that several profiles take go to each in turn."""
        inputs = self._workload.inputs(index)
        sample = self._samples[index]

        def answer() -> Tensors:
            in_turn = sample.profiles[position % len(sample.profiles)]
            return self._checked(index, 0 if index in self._timed else in_turn).found

        outputs = self._task.outputs_to_score(inputs, answer)
        for name, value in () if self._task.scores_stored_samples else outputs.items():
            if not (value < np.inf).all():  # These have no stored reference. A logit may be -inf.
                raise Fault(f"output '{name}' has NaN or infinity, on {sample.label}")
        if self._baseline.is_postprocessed:
            outputs = self._task.postprocess(inputs, outputs)
        return Batch(inputs, outputs, self._baseline.sizes[index])

    def _checked(self, index: int, profile: int) -> Case:
        inputs = self._workload.inputs(index)
        outputs = self._task.answer(inputs, profile)
        case = Case(outputs, self._workload.reference(index), self._samples[index].label, index)
        may_differ = self._bound.sample_bounds is not None or self._baseline.score.counts_may_differ
        _require_alike(case, self._workload.info, counts_may_differ=may_differ)
        self._compare(case)
        if self._bound.is_default and not may_differ:
            generated = self._samples[index].is_generated
            self._spread.add(case, inputs, self._baseline.outputs, generated=generated)
        if index in self._timed and profile == 0:
            self._on_timed[index] = case
        return case


def _require_alike(case: Case, info: ModelInfo, *, counts_may_differ: bool) -> None:
    """Raise a Fault unless the outputs have the reference's form."""
    expected = dict(case.expected)
    for spec in info.outputs if counts_may_differ else ():
        if spec.name in case.found and _only_counts_differ(case, spec, info):
            expected[spec.name] = np.zeros_like(case.found[spec.name])  # It need only be finite.
    any_values = tuple(Check(spec.name, spec.name, Metric(AUTO), math.inf) for spec in info.outputs)
    if problem := fault(case.found, expected, info.outputs, Criteria(any_values)):
        raise Fault(f"{problem}, on {case.label}")


def _distances(cases: Sequence[Case]) -> dict[str, float]:
    """Each output's losses over these cases together, under keys such as `rel on 'logits'`.

    Floats get two. `rel` is blind to small channels, and `auto` is large for any 8-bit engine.
    """
    losses = {}
    for name in cases[0].found if cases else ():
        if any(case.found[name].shape != case.expected[name].shape for case in cases):
            continue
        value = np.concatenate([np.atleast_1d(case.found[name]) for case in cases])
        expected = np.concatenate([np.atleast_1d(case.expected[name]) for case in cases])
        if value.dtype.kind == "U":
            losses["wer"] = error_rate(value, expected)
            continue
        for metric in ("rel", AUTO) if value.dtype.kind == "f" else (MISMATCH,):
            if math.isfinite(loss := float(Metric(metric).loss(value, expected))):
                losses[f"{metric} on '{name}'"] = loss
    return losses


def _only_counts_differ(case: Case, spec: TensorSpec, info: ModelInfo) -> bool:
    """Whether they differ only along open axes that no input's size settles."""
    actual, expected = case.found[spec.name], case.expected[spec.name]
    settled = {dim for each in info.inputs for dim in each.dims or () if isinstance(dim, str)}
    dims = spec.dims if spec.dims and len(spec.dims) == expected.ndim else (None,) * expected.ndim
    is_resized = actual.shape != expected.shape and actual.ndim == expected.ndim
    return is_resized and all(
        own == size or not (isinstance(dim, int) or dim in settled)
        for own, size, dim in zip(actual.shape, expected.shape, dims, strict=True)
    )
