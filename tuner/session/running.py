"""Carries a sweep on: each part's own sweep, if its model has parts, and then itself."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

from routetune.evaluators.model.specs import Part
from routetune.evaluators.tasks.encoder_decoder.recording import shares
from routetune.routes.errors import RouteError
from routetune.routes.route import Route
from routetune.routes.strategies.combining import joined
from routetune.search.listening import Listener, Progress
from routetune.session import parts
from routetune.session.executors import executor_for
from routetune.session.fallback import run_with_fallback
from routetune.session.opening import opened_sweep
from routetune.session.planning import make_plan
from routetune.session.relocation import relocated
from routetune.session.session import Session, reopened
from routetune.session.whole_search import WholeRun
from routetune.storage.sweep_record import PartSweep


def run_sweep(session: Session, started: float, listener: Listener) -> None:
    """Run a sweep to its end. Its workload must be ready."""
    with session.folder.running(session.id):
        if session.plan.model.parts:
            WholeRun(_with_tuned_parts(session, started, listener), started, listener).carry_on()
        else:
            run_with_fallback(session, started, listener)


def _with_tuned_parts(whole: Session, started: float, listener: Listener) -> Session:
    """Give each part an ordinary sweep. The whole then has it as that sweep describes it."""
    whole.executor.reset()
    listed = whole.record.parts or tuple(
        PartSweep(*each) for each in shares(whole.workload).items()
    )
    whole.ledger.save(replace(whole.record, parts=listed, settings=whole.plan.settings))
    waiting = list(reversed(listed))  # What a small part leaves goes to the next.
    described = {}
    while waiting:
        now = time.monotonic()
        limits = parts.limits_of(whole.plan.settings, waiting, now - started)
        part = waiting.pop(0)
        own_listener = _as_part_of(whole.id, part.name, listener)
        with _opened_part(whole, part, limits, own_listener) as own:
            run_sweep(own, now, own_listener)
        takes_batches = len(own.plan.settings.inputs) > 1  # `part_settings` added them.
        described[part.name] = Part(own.plan.model.inputs, own.plan.model.outputs, takes_batches)
    model, record = replace(whole.plan.model, parts=described), whole.record
    assert record.plan is not None
    whole.ledger.save(replace(record, plan=replace(record.plan, model=model)))
    return replace(whole, plan=replace(whole.plan, model=model))


@contextmanager
def _opened_part(
    whole: Session, part: PartSweep, limits: dict[str, Any], listener: Listener
) -> Iterator[Session]:
    """The part's own sweep under these limits. A new one is on the calls that were recorded."""
    folder, ledger = whole.folder, whole.ledger
    if part.sweep:
        own = relocated(ledger.sweep(part.sweep), ledger.folder)
        with reopened(replace(own, settings=replace(own.settings, **limits)), folder, ledger) as it:
            yield it
        return
    on_a_gpu = whole.plan.backend.device != "cpu"
    settings = parts.part_settings(
        whole.plan.settings, whole.workload, part.name, on_a_gpu=on_a_gpu
    )
    with executor_for(settings) as executor:
        listener(Progress("Reading the model"))
        try:
            plan = make_plan(replace(settings, **limits), executor)
        except RouteError as error:
            raise RouteError(f"For the {part.name}: {error}") from None
        own, plan = opened_sweep(plan, folder, ledger, executor, listener)
        begun = tuple(replace(p, sweep=own.id) if p == part else p for p in whole.record.parts)
        ledger.save(replace(whole.record, parts=begun))
        with folder.writer(own.id):
            yield Session(own.id, plan, folder, ledger, executor)


def _as_part_of(sweep: str, part: str, listener: Listener) -> Listener:
    """Pass a part's progress on as that of the whole. Its notes stay with its own sweep."""

    def listen(progress: Progress) -> None:
        trials = {"best": progress.best, "finished": progress.finished}
        renamed: dict[str, Any] = {
            key: replace(trial, route=joined({part: trial.route or Route({"route": "default"})}))
            for key, trial in trials.items()
            if trial
        }
        doing = f"The {part}: {progress.doing}"
        listener(replace(progress, doing=doing, sweep=sweep, note=None, **renamed))

    return listen
