"""Runs the sweep of a model in parts: an ordinary sweep for each part, then trials of the whole."""

import time
from dataclasses import replace
from pathlib import Path
from typing import Any

from routetune.configs.settings import Settings
from routetune.evaluators.parts import scoring
from routetune.evaluators.parts.examples import Examples
from routetune.routes.errors import RouteError
from routetune.routes.route import Route
from routetune.search.listening import Listener, Progress
from routetune.search.whole import prefixed
from routetune.session import parts_plan
from routetune.session.executors import executor_for
from routetune.session.fallback import run_with_fallback
from routetune.session.identity import require_unchanged
from routetune.session.opening import opened_sweep
from routetune.session.plan import make_plan
from routetune.session.relocation import relocated
from routetune.session.session import reopened
from routetune.session.survey import survey
from routetune.session.whole import WholeSession
from routetune.storage.folder import WorkFolder
from routetune.storage.ledger import Ledger
from routetune.storage.sweep_record import PartSweep, SweepRecord
from routetune.workers.executor import Executor

# The rest of a budget is for gating and timing the whole.
_PARTS_SHARE = 0.7


def start(
    settings: Settings,
    folder: WorkFolder,
    ledger: Ledger,
    executor: Executor,
    started: float,
    listener: Listener,
) -> str:
    """Run the sweep that these settings ask for, or carry the same request on. Return its id."""
    listener(Progress("Running the whole model"))
    record, _ = parts_plan.recorded(parts_plan.new_record(settings, executor), folder)
    executor.reset()
    with folder.exclusive():
        earlier = next((s for s in ledger.sweeps() if parts_plan.asks_the_same(s, record)), None)
        if earlier is None:
            ledger.save(record)
    if earlier is not None:
        record = replace(earlier, settings=record.settings)
    _carry_on(record, folder, ledger, started, listener)
    return record.id


def resume(
    record: SweepRecord, folder: WorkFolder, ledger: Ledger, started: float, listener: Listener
) -> None:
    """Carry a sweep on, once its files and its machine are found to be the same."""
    assert record.whole is not None
    parts_plan.require_suitable(record.settings, has_raw_data=True)
    with executor_for(record.settings) as executor:
        machine = survey(replace(record.settings, model=None), executor).machine
    now = parts_plan.identity_of(record.settings, machine, record.whole.weight_files)
    require_unchanged(record.id, record.whole.identity, now)
    _carry_on(record, folder, ledger, started, listener)


def _carry_on(
    record: SweepRecord, folder: WorkFolder, ledger: Ledger, started: float, listener: Listener
) -> None:
    with folder.writer(record.id):
        record, recording = parts_plan.recorded(record, folder)
        assert record.whole is not None
        examples = Examples(Path(record.settings.inputs[0].path))
        rate = scoring.error_rate(recording.answers, examples.labels or recording.answers)
        earlier_finals = record.finals
        ledger.save(
            replace(
                record,
                touched=time.time(),
                samples=len(examples),
                reference_score=rate,
                finals=None,
            )
        )
        for note in record.notes:
            listener(Progress("Starting", record.id, note=note))
        waiting = list(reversed(record.whole.parts))  # What a small part leaves goes to the next.
        while waiting:
            limits = limits_of(record.settings, waiting, time.monotonic() - started)
            _tune(record.id, waiting.pop(0), limits, folder, ledger, listener)
        with executor_for(record.settings) as executor:
            record = ledger.sweep(record.id)
            session = WholeSession(record, recording, folder, ledger, executor, started, listener)
            session.finish(earlier_finals)


def limits_of(settings: Settings, waiting: list[PartSweep], spent_s: float) -> dict[str, Any]:
    """The limits of the first part that waits, in proportion to its time."""
    share, budget_s, max_trials = waiting[0].share, settings.budget_s, settings.max_trials
    if budget_s is not None:
        left_s = _PARTS_SHARE * budget_s - spent_s
        budget_s = max(left_s * share / sum(part.share for part in waiting), 1.0)
    if max_trials is not None:
        max_trials = max(round(max_trials * share), 1)
    unchanged = {"jobs": settings.jobs, "trial_timeout_s": settings.trial_timeout_s}
    return {"budget_s": budget_s, "max_trials": max_trials, **unchanged}


def _tune(
    sweep: str,
    part: PartSweep,
    limits: dict[str, Any],
    folder: WorkFolder,
    ledger: Ledger,
    listener: Listener,
) -> None:
    """Carry a part's own sweep on, or begin it."""
    started, listener = time.monotonic(), _as_part_of(sweep, part.name, listener)
    if part.sweep is not None:
        own = relocated(ledger.sweep(part.sweep), ledger.folder)
        own = replace(own, settings=replace(own.settings, **limits))
        with reopened(own, folder) as (plan, executor):
            run_with_fallback(own.id, plan, folder, ledger, executor, started, listener)
        return
    record = ledger.sweep(sweep)
    assert record.whole is not None
    settings = replace(parts_plan.part_settings(record, part.name, folder), **limits)
    with executor_for(settings) as executor:
        listener(Progress("Reading the model"))
        try:
            plan = make_plan(settings, executor)
        except RouteError as error:
            raise RouteError(f"For the {part.name}: {error}") from None
        own, plan = opened_sweep(plan, folder, ledger, executor, listener)
        parts = tuple(replace(p, sweep=own.id) if p == part else p for p in record.whole.parts)
        ledger.save(replace(record, whole=replace(record.whole, parts=parts)))
        with folder.writer(own.id):
            run_with_fallback(own.id, plan, folder, ledger, executor, started, listener)


def _as_part_of(sweep: str, part: str, listener: Listener) -> Listener:
    """Pass a part's progress on as that of the whole. Its notes stay with its own sweep."""

    def listen(progress: Progress) -> None:
        trials = {"best": progress.best, "finished": progress.finished}
        renamed: dict[str, Any] = {
            key: replace(trial, route=prefixed(part, trial.route or Route({"route": "default"})))
            for key, trial in trials.items()
            if trial
        }
        doing = f"The {part}: {progress.doing}"
        listener(replace(progress, doing=doing, sweep=sweep, note=None, **renamed))

    return listen
