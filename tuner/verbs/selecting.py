"""Chooses a winner again, under another threshold, from the losses that a sweep stored."""

import time
from dataclasses import replace

from routetune.evaluators.gate.criteria import Criteria
from routetune.search.progress import Listener, ignore
from routetune.search.wave import judge
from routetune.storage.errors import StorageError
from routetune.storage.folder import WorkFolder
from routetune.storage.records import Status, Trial
from routetune.verbs.reading import WORKDIR, PathLike, SweepRef, id_of, read
from routetune.verbs.reopening import prepare_workload, reopened
from routetune.verbs.results import SweepResult
from routetune.verbs.sweeping import carry_on, new_record

_GATE_WARNING = "An all-zero "


def select(
    sweep: SweepRef = None,
    *,
    threshold: object,
    workdir: PathLike = WORKDIR,
    on_progress: Listener = ignore,
) -> SweepResult:
    """Return a new sweep that has the old one's trials, judged again, and finals of its own."""
    started, folder = time.monotonic(), WorkFolder.at(workdir)
    with folder.ledger() as ledger:
        source = ledger.sweep(id_of(sweep))
        if source.finals is None:
            raise StorageError(
                f"Sweep {source.id} has not finished. Run `tune resume {source.id}`."
            )
        with reopened(source, folder, ledger) as rig:
            settings = rig.setup.settings.updated({"threshold": threshold})
            setup = replace(rig.setup, settings=replace(settings, budget_s=None))
            notes = [note for note in source.notes if not note.startswith(_GATE_WARNING)]
            notes += prepare_workload(setup, folder, rig.executor)
            notes.append(f"Chosen again from the trials of sweep {source.id}.")
            record = new_record(setup, list(dict.fromkeys(notes)), selected_from=source.id)
            # No request leads to it: a search under this threshold could try other routes.
            record = replace(record, request="")
            trials = [_judged(t, setup.criteria) for t in ledger.trials(source.id)]
            with folder.writer(record.id):
                ledger.save(record, trials)
                carry_on(replace(rig, sweep=record.id, setup=setup), started, on_progress)
        return read(folder, ledger, record.id)


def _judged(trial: Trial, criteria: Criteria) -> Trial:
    was_measured = trial.cost is not None and trial.status != Status.DUPLICATE
    return judge(trial, criteria) if was_measured else trial
