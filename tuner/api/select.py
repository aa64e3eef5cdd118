"""Chooses a winner again, under another threshold, from the losses that a sweep stored."""

import time
from dataclasses import replace

from routetune.api.result import WORKDIR, SweepRef, SweepResult, find, read
from routetune.configs.values import PathLike
from routetune.evaluators.gate.criteria import Criteria
from routetune.search.listening import Listener, ignore
from routetune.search.trials import judged
from routetune.session.records import new_record
from routetune.session.session import Session, reopened
from routetune.session.workload import prepare_workload
from routetune.storage.errors import StorageError
from routetune.storage.folder import WorkFolder
from routetune.storage.sweep_record import Origin, OriginKind

# How the warning begins that depends on the threshold.
_GATE_WARNING = "An all-zero "


def select(
    sweep: SweepRef = None,
    *,
    threshold: object,
    workdir: PathLike = WORKDIR,
    on_progress: Listener = ignore,
) -> SweepResult:
    """Return a new sweep that has the old one's trials, judged again, and finals of its own."""
    started = time.monotonic()
    folder = WorkFolder.at(workdir)
    with folder.ledger() as ledger:
        source = find(ledger, sweep)
        if source.finals is None:
            raise StorageError(
                f"Sweep {source.id} has not finished. Run `tune resume {source.id}`."
            )
        settings = replace(source.settings.updated({"threshold": threshold}), budget_s=None)
        with reopened(source, folder) as (plan, executor):
            criteria = Criteria.of(settings, plan.model)
            plan = replace(plan, settings=settings, criteria=criteria, listed=())
            notes = [note for note in source.notes if not note.startswith(_GATE_WARNING)]
            notes += prepare_workload(plan, folder, executor)
            notes.append(f"Chosen again from the trials of sweep {source.id}.")
            record = new_record(plan, notes, Origin(OriginKind.SELECT, source.id))
            trials = [judged(trial, criteria) for trial in ledger.trials(source.id)]
            with folder.writer(record.id):
                ledger.save(replace(record, search=source.search), trials)
                Session(record.id, plan, folder, ledger, executor).carry_on(started, on_progress)
        return read(folder, ledger, record.id)
