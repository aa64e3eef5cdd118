"""Gives a plan its sweep in the ledger, and its workload."""

from routetune.evaluators.errors import UnfitScore
from routetune.search.listening import Listener, Progress
from routetune.session import records
from routetune.session.plan import Plan
from routetune.session.planning import without_score
from routetune.session.warm_start import with_warm_starts
from routetune.session.workload import prepare_sweep, prepare_workload
from routetune.storage.folder import WorkFolder
from routetune.storage.ledger import Ledger
from routetune.storage.sweep_record import SweepRecord
from routetune.workers.executor import Executor


def opened_sweep(
    plan: Plan, folder: WorkFolder, ledger: Ledger, executor: Executor, listener: Listener
) -> tuple[SweepRecord, Plan]:
    """The earlier sweep that asked the same, or a new one, with the plan to carry it on by."""
    listener(Progress("Computing the reference", note=plan.choice_of_backend))
    try:
        return _opened(plan, folder, ledger, executor, listener)
    except UnfitScore as unfit:
        return _opened(without_score(plan, str(unfit)), folder, ledger, executor, listener)


def with_workload(plan: Plan, folder: WorkFolder, executor: Executor) -> Plan:
    """Make a new plan's workload ready. It loses a default score that cannot judge by that."""
    try:
        prepare_workload(plan, folder, executor)
    except UnfitScore as unfit:
        plan = without_score(plan, str(unfit))
        prepare_workload(plan, folder, executor)
    return plan


def _opened(
    plan: Plan, folder: WorkFolder, ledger: Ledger, executor: Executor, listener: Listener
) -> tuple[SweepRecord, Plan]:
    why = plan.choice_of_backend
    record = records.same_request(plan, ledger)
    plan = records.continuing(record, plan) if record else with_warm_starts(plan, ledger)
    notes, warnings = prepare_sweep(plan, folder, executor)
    record = record or records.register(plan, [why, *notes], warnings, folder, ledger)
    for note in notes:
        listener(Progress("Starting", record.id, note=note, is_warning=note in warnings))
    return record, plan
