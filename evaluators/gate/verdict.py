"""The accuracy check over a workload. It holds one sample at a time."""

from routetune.evaluators.data.samples.workload import Split, Workload
from routetune.evaluators.gate.accuracy import Accuracy
from routetune.evaluators.gate.auto.hints import Hints
from routetune.evaluators.gate.comparison import compare, fault
from routetune.evaluators.gate.criteria import Criteria
from routetune.evaluators.gate.scores import scoring
from routetune.evaluators.gate.tokens import Judged, pooled
from routetune.evaluators.tasks.base import Task


def check(
    task: Task,
    workload: Workload,
    criteria: Criteria,
    *,
    calibrated: bool,
    split: Split = Split.ALL,
) -> Accuracy:
    """Score a task's answers, or else compare each and keep each check's worst loss."""
    if criteria.score:
        return scoring.check(task, workload, criteria.score, calibrated=calibrated, split=split)
    hints = Hints.of(workload)
    judged = []
    for case in task.cases(workload, calibrated=calibrated, split=split):
        specs = [spec for spec in workload.info.outputs if spec.name in case.expected]
        if case.is_measured:
            own_hints = None if case.index is None else hints.at(workload, case.index)
            accuracy = compare(case.found, case.expected, specs, criteria, own_hints)
            judged.append(Judged(accuracy, case.label, case.positions))
            problem = accuracy.fault
        else:
            problem = fault(case.found, case.expected, specs, criteria)
        if problem:
            return Accuracy({}, f"{problem}, on {case.label}")
    return pooled(_worst(judged), judged, criteria)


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
