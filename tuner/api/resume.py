"""Carries a sweep on."""

import time
from dataclasses import replace

from routetune.api.result import WORKDIR, SweepRef, SweepResult, find, read
from routetune.configs.values import PathLike
from routetune.search.listening import Listener, Progress, ignore
from routetune.session import parts
from routetune.session.running import run_sweep
from routetune.session.session import reopened
from routetune.session.workload import prepare_sweep
from routetune.storage.folder import WorkFolder
from routetune.storage.sweep_record import OriginKind


def resume(
    sweep: SweepRef = None,
    *,
    workdir: PathLike = WORKDIR,
    budget: str | float | None = None,
    max_trials: int | None = None,
    jobs: int | None = None,
    trial_timeout: str | float | None = None,
    ray: str | None = None,
    on_progress: Listener = ignore,
) -> SweepResult:
    """Carry on a sweep that was interrupted, or that a limit stopped. Finished trials are kept."""
    started = time.monotonic()
    folder = WorkFolder.at(workdir)
    limits = {
        "budget": budget,
        "max_trials": max_trials,
        "jobs": jobs,
        "trial_timeout": trial_timeout,
        "ray": ray,
    }
    with folder.ledger() as ledger:
        record = find(ledger, sweep)
        record = replace(record, settings=record.settings.updated(limits))
        if record.source(OriginKind.IMPORT):
            from routetune.api.sweep import start
            from routetune.formats.trtexec_history import routes_to_measure

            listed = routes_to_measure(ledger.trials(record.id))
            return start(record.settings, folder, on_progress, listed)
        on_progress(Progress("Checking the model and the machine", record.id))
        if record.has_parts:
            parts.require_suitable(record.settings, has_raw_data=True)
        with reopened(record, folder, ledger, takes_parts=True) as session:
            if not record.notes:  # It was queued, and has not begun.
                ledger.add_notes(record.id, *prepare_sweep(session.plan, folder, session.executor))
            run_sweep(session, started, on_progress)
        return read(folder, ledger, record.id)
