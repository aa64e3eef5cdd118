"""Gives the precision repair real engines to judge by."""

from collections.abc import Callable, Sequence
from dataclasses import replace

from routetune.evaluators.precision.repair import Keep, repair
from routetune.search.rig import Rig
from routetune.search.stages import Stages
from routetune.storage.records import Status, Trial
from routetune.workers import jobs
from routetune.workers.flows import Flow, complete, gather, step
from routetune.workers.tasks import TaskFailure

# Trying three sets at once halves the steps of a bisection, for half as many builds again.
_WIDTH = 3


def mend(
    rig: Rig,
    stages: Stages,
    trial: Trial,
    hint: Keep,
    until: float | None,
    say: Callable[[str], None],
) -> Trial:
    """Return the trial with the nodes to keep wide in its detail, or raise TaskFailure."""
    setup = rig.setup
    job = jobs.FindSuspects(setup.model, setup.recipe(trial.route), rig.workload)
    suspects = complete(rig.executor, step(rig.task(job, trial)), until)
    failures: list[TaskFailure] = []

    def passes(keep: Keep) -> Flow[bool]:
        candidate = yield from stages.build(trial, tuple(keep))
        accuracy, _ = yield from stages.gate(candidate)
        return setup.criteria.passes(accuracy)

    def evaluate(sets: Sequence[Keep]) -> list[bool]:
        say(f"Repairing {trial.route}: trying {len(sets[0])} of {len(suspects)} nodes kept wide")
        results = gather(rig.executor, [passes(keep) for keep in sets], until)
        failures.extend(result for result in results if isinstance(result, TaskFailure))
        stages.tidy()
        return [result is True for result in results]

    width = _WIDTH if setup.jobs >= _WIDTH and setup.backend.builds_in_parallel else 1
    found = repair(suspects, evaluate, width=width, hint=hint)
    if found is None:
        reason = "it fails the gate even with every node kept wide"
        raise failures[-1] if failures else TaskFailure(Status.INACCURATE, reason)
    summary = {"nodes": list(found.keep), "work_share": found.work_share, "builds": found.builds}
    return replace(trial, detail={**trial.detail, "repair": summary})
