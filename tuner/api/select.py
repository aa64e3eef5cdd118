"""Chooses a winner again, under another bound, from the losses and scores that a sweep stored."""

import time
from dataclasses import replace

from routetune.api.result import WORKDIR, SweepRef, SweepResult, find, read
from routetune.configs.disk import StorageError
from routetune.configs.errors import ConfigError
from routetune.configs.settings import require_consistent
from routetune.configs.values import PathLike
from routetune.evaluators.gate.criteria import Criteria
from routetune.evaluators.gate.thresholds import require_plausible
from routetune.search.listening import Listener, ignore
from routetune.search.trials import judged
from routetune.session.records import new_record
from routetune.session.searching import SweepRun
from routetune.session.session import reopened
from routetune.session.workload import prepare_workload
from routetune.storage.folder import WorkFolder
from routetune.storage.sweep_record import Origin, OriginKind
from routetune.storage.trial_record import Trial


def select(
    sweep: SweepRef = None,
    *,
    threshold: object = None,
    max_drop: object = None,
    min_score: object = None,
    workdir: PathLike = WORKDIR,
    on_progress: Listener = ignore,
) -> SweepResult:
    """Return a new sweep that has the old one's trials, judged again, and finals of its own."""
    started = time.monotonic()
    bounds = {"threshold": threshold, "max_drop": max_drop, "min_score": min_score}
    if all(bound is None for bound in bounds.values()):
        raise ConfigError("Give the new bound: --threshold or, for a score, --max-drop.")
    folder = WorkFolder.at(workdir)
    with folder.ledger() as ledger:
        source = find(ledger, sweep)
        if source.finals is None:
            raise StorageError(
                f"Sweep {source.id} has not finished. Run `tune resume {source.id}`."
            )
        settings = replace(source.settings.updated(bounds), budget_s=None, max_trials=None)
        if "" not in settings.threshold:  # The outputs that are not named keep their bounds.
            settings = replace(
                settings, threshold={**source.settings.threshold, **settings.threshold}
            )
        require_consistent(settings)
        with reopened(source, folder, ledger) as earlier:
            plan = earlier.plan
            criteria = plan.criteria.under(settings)
            require_plausible(criteria)
            trials = [_judged_again(trial, criteria) for trial in ledger.trials(source.id)]
            unfinished = tuple(trial.route for trial in trials if not trial.state.is_finished)
            plan = replace(plan, settings=settings, criteria=criteria, listed=unfinished)
            warnings = prepare_workload(plan, folder, earlier.executor)  # Some depend on the bound.
            notes = [note for note in source.notes if note not in source.warnings]
            notes += [*warnings, f"Chosen again from the trials of sweep {source.id}."]
            record = new_record(plan, notes, warnings, Origin(OriginKind.SELECT, source.id))
            with folder.writer(record.id):
                ledger.save(replace(record, search=source.search), trials)
                SweepRun(replace(earlier, id=record.id, plan=plan), started, on_progress).carry_on()
        return read(folder, ledger, record.id)


def _judged_again(trial: Trial, criteria: Criteria) -> Trial:
    """A trial whose scoring stopped early, under a far stricter bound, must be tried again."""
    if trial.accuracy and criteria.needs_gating_again(trial.accuracy):
        return trial.unmeasured()
    return judged(trial, criteria)
