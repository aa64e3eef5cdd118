"""The accuracy check over a workload. It holds one sample at a time."""

from dataclasses import replace

import numpy as np

from routetune.evaluators.data.samples import neighbours
from routetune.evaluators.data.samples.neighbours import ALONE, Varied
from routetune.evaluators.data.samples.workload import Split, Workload
from routetune.evaluators.gate import decisions
from routetune.evaluators.gate.accuracy import Accuracy, Fault
from routetune.evaluators.gate.auto.hints import Hints
from routetune.evaluators.gate.comparison import compare, fault, worst_of
from routetune.evaluators.gate.criteria import Criteria
from routetune.evaluators.gate.scores.scoring import Scorer
from routetune.evaluators.gate.scores.stored import outputs_read
from routetune.evaluators.model.tensors import Tensors
from routetune.evaluators.tasks.base import Case, Task

# A fault at one shape shows in a few positions only, which the mean over all would hide.
_WORST_SAMPLE_FACTOR = 10
# Another batch size may get other kernels, which round otherwise but not by so many times more.
_OTHER_KERNELS = 3


def check(
    task: Task,
    workload: Workload,
    criteria: Criteria,
    *,
    calibrated: bool,
    split: Split = Split.ALL,
) -> Accuracy:
    """Judge a task's answers: by the score where it reads them, and else beside the reference's."""
    judge = _Judge(workload, criteria)
    scored = Accuracy({})
    try:
        if criteria.score:
            scored = Scorer(task, workload, criteria.score, judge.add).check(calibrated, split)
        else:
            for case in task.cases(workload, calibrated=calibrated, split=split):
                judge.add(case)
    except Fault as problem:
        return Accuracy({}, str(problem))
    found = judge.accuracy()
    batch = neighbours.load(workload) if criteria.keeps_rows_apart else None
    moved = _beside_other_rows(task, workload, criteria, batch) if batch else None
    losses = {**found.losses, **scored.losses}
    return replace(found, losses=losses, score=scored.score, neighbours=moved)


def _beside_other_rows(
    task: Task, workload: Workload, criteria: Criteria, batch: Varied
) -> Accuracy:
    """Compare an engine with itself as the rest of a batch changes, so its rounding cancels."""

    def answer(change: str = "") -> Tensors:
        inputs = batch.inputs(workload, change)
        outputs = task.answer(inputs, neighbours.profile_of(workload, inputs) or 0)
        return {name: outputs[name].copy() for name in batch.outputs}

    usual, judged, hints = answer(), [], Hints.of(workload)
    # Without a score, the smallest batch is held to the reference as any sample is.
    for change in (each for each in batch.changes if each != ALONE or criteria.score):
        moved, kept = {}, batch.kept(change)
        for name, value in answer(change).items():
            is_comparable = value.dtype.kind == "f" or change != ALONE
            if is_comparable and value.shape[1:] == usual[name].shape[1:]:
                moved[name] = np.concatenate([value[:kept], usual[name][kept:]])
        specs = [spec for spec in workload.info.outputs if spec.name in moved]
        found = compare(moved, usual, specs, criteria, hints)
        if change == ALONE:
            own = compare(usual, workload.reference(batch.index), specs, criteria, hints).losses
            far = (n for n, loss in own.items() if found.losses.get(n, 0) > _OTHER_KERNELS * loss)
            found = replace(found, losses={name: found.losses[name] for name in far})
        judged.append((found, change))
    return worst_of(judged)


class _Judge:
    """Compares answers with the reference's, but for the outputs that are left to a score."""

    def __init__(self, workload: Workload, criteria: Criteria) -> None:
        self._workload = workload
        self._samples = workload.samples
        self._hints = Hints.of(workload)
        self._scored = outputs_read(workload, criteria.score)
        self._criteria = criteria.beside(self._scored)
        self._skipped = {name for name in self._scored if not self._criteria.checks_of(name)}
        self._judged: list[tuple[Accuracy, str]] = []
        self._positions: list[int] = []
        self._decisions: dict[tuple[str, int], tuple[int, int]] = {}
        """By output and sample. Of the profiles that take a sample, the worst counts."""

    def add(self, case: Case) -> None:
        """Take in one answer, or raise Fault."""
        names = case.expected.keys() - self._skipped
        specs = [spec for spec in self._workload.info.outputs if spec.name in names]
        hints = Hints() if case.index is None else self._hints.at(self._workload, case.index)
        if case.is_measured:
            accuracy = compare(case.found, case.expected, specs, self._criteria, hints)
            self._judged.append((accuracy, f"on {case.label}"))
            self._positions.append(case.positions)
            problem = accuracy.fault
        else:
            problem = fault(case.found, case.expected, specs, self._criteria)
        if problem:
            raise Fault(f"{problem}, on {case.label}")
        # Made-up inputs leave a model in doubt far more often than real ones.
        if case.index is None or self._samples[case.index].is_generated:
            return
        for check in self._criteria.checks:
            if check.max_changed is not None and check.output not in hints.keys:
                key = check.output, case.index
                if (counts := decisions.count(check, case, self._workload.inputs(case.index)))[1]:
                    self._decisions[key] = max(counts, self._decisions.get(key, counts))

    def accuracy(self) -> Accuracy:
        """Each check's worst loss, or its mean over all positions if it asks for that."""
        worst = worst_of(self._judged)
        losses, places = dict(worst.losses), dict(worst.places)
        for name in (c.name for c in self._criteria.checks if c.is_mean and c.name in losses):
            each = [accuracy.losses[name] for accuracy, _ in self._judged]
            # A bundle has only one sample, whose few positions tell nothing of a mean.
            losses[name] = float(np.average(each, weights=self._positions)) if each[1:] else 0.0
            places[name] = f"over {sum(self._positions)} positions"
            if name == "kl" and max(each) / _WORST_SAMPLE_FACTOR > losses[name]:
                losses[name] = max(each) / _WORST_SAMPLE_FACTOR
                where = self._judged[each.index(max(each))][1]
                places[name] = f"that is 1/{_WORST_SAMPLE_FACTOR} of {max(each):.3g}, {where}"
        counts: dict[str, tuple[int, int]] = {}
        for (name, _), (changed, total) in self._decisions.items():
            before = counts.get(name, (0, 0))
            counts[name] = before[0] + changed, before[1] + total
        return Accuracy(losses, places=places, scored=self._scored, decisions=counts)
