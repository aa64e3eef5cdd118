"""The accuracy check over a workload. It holds one sample at a time."""

from dataclasses import replace

import numpy as np

from routetune.evaluators.data.samples.workload import Split, Workload
from routetune.evaluators.gate import decisions, neighbours
from routetune.evaluators.gate.accuracy import Accuracy, Fault
from routetune.evaluators.gate.auto.hints import Hints
from routetune.evaluators.gate.comparison import compare, fault, worst_of
from routetune.evaluators.gate.criteria import Criteria
from routetune.evaluators.gate.scores import scoring
from routetune.evaluators.gate.scores.stored import outputs_read
from routetune.evaluators.tasks.base import Case, Task

# A fault at one shape shows in a few positions only, which the mean over all would hide.
_WORST_SAMPLE_FACTOR = 10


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
            scored = scoring.check(task, workload, criteria.score, judge.add, calibrated, split)
        else:
            for case in task.cases(workload, calibrated=calibrated, split=split):
                judge.add(case)
    except Fault as problem:
        return Accuracy({}, str(problem))
    found = judge.accuracy()
    moved = neighbours.check(task, workload, criteria) if criteria.keeps_rows_apart else None
    losses = {**found.losses, **scored.losses}
    return replace(found, losses=losses, score=scored.score, neighbours=moved)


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
        self._decisions: dict[str, dict[int, tuple[int, int]]] = {}
        """By output and sample. Of the profiles that take a sample, the worst counts."""

    def add(self, case: Case) -> None:
        """Take in one answer, or raise Fault."""
        names = case.expected.keys() - self._skipped
        specs = [spec for spec in self._workload.info.outputs if spec.name in names]
        if case.is_measured:
            hints = Hints() if case.index is None else self._hints.at(self._workload, case.index)
            accuracy = compare(case.found, case.expected, specs, self._criteria, hints)
            self._judged.append((accuracy, f"on {case.label}"))
            self._positions.append(case.positions)
            problem = accuracy.fault
        else:
            problem = fault(case.found, case.expected, specs, self._criteria)
        if problem:
            raise Fault(f"{problem}, on {case.label}")
        if case.is_measured and case.index is not None:
            self._count_decisions(case, case.index, hints)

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
        counts = {
            name: (sum(k for k, _ in own.values()), sum(n for _, n in own.values()))
            for name, own in self._decisions.items()
        }
        return Accuracy(losses, places=places, scored=self._scored, decisions=counts)

    def _count_decisions(self, case: Case, index: int, hints: Hints) -> None:
        if self._samples[index].is_generated:
            return  # Made-up inputs leave a model in doubt far more often than real ones.
        for check in self._criteria.checks:
            if check.max_changed is not None and check.output not in hints.keys:
                counts = decisions.count(check, case, self._workload.inputs(index))
                if counts[1]:
                    own = self._decisions.setdefault(check.output, {})
                    own[index] = max(counts, own.get(index, counts))
