"""Carries a sweep on: each part's own sweep, if its model has parts, and then itself."""

import time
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
from routetune.session.plan import Plan
from routetune.session.planning import make_plan
from routetune.session.relocation import relocated
from routetune.session.session import reopened
from routetune.session.workload import workload_of
from routetune.storage.folder import WorkFolder
from routetune.storage.ledger import Ledger
from routetune.storage.sweep_record import PartSweep, SweepRecord
from routetune.workers.executor import Executor


def run_sweep(
    sweep: str,
    plan: Plan,
    folder: WorkFolder,
    ledger: Ledger,
    executor: Executor,
    started: float,
    listener: Listener,
) -> None:
    """Run a sweep to its end, as its writer. Its workload must be ready."""
    if plan.model.parts:
        executor.reset()
        plan = _PartTuner(sweep, plan, folder, ledger, listener).tune_all(started)
    run_with_fallback(sweep, plan, folder, ledger, executor, started, listener)


class _PartTuner:
    """Gives each part of one model an ordinary sweep, on the calls that were recorded."""

    def __init__(
        self, sweep: str, plan: Plan, folder: WorkFolder, ledger: Ledger, listener: Listener
    ) -> None:
        self._sweep = sweep
        self._plan = plan
        self._folder = folder
        self._ledger = ledger
        self._listener = listener
        self._workload = workload_of(plan, folder)

    def tune_all(self, started: float) -> Plan:
        """Return the plan of the whole, with each part as its own sweep describes it."""
        record = self._ledger.sweep(self._sweep)
        listed = record.parts or tuple(PartSweep(*each) for each in shares(self._workload).items())
        self._ledger.save(replace(record, parts=listed, settings=self._plan.settings))
        waiting = list(reversed(listed))  # What a small part leaves goes to the next.
        described = {}
        while waiting:
            limits = parts.limits_of(self._plan.settings, waiting, time.monotonic() - started)
            part = waiting.pop(0)
            own = self._carry_on(part, limits) if part.sweep else self._begin(part, limits)
            described[part.name] = Part(own.model.inputs, own.model.outputs)
        model = replace(self._plan.model, parts=described)
        record = self._ledger.sweep(self._sweep)
        assert record.plan is not None
        self._ledger.save(replace(record, plan=replace(record.plan, model=model)))
        return replace(self._plan, model=model)

    def _carry_on(self, part: PartSweep, limits: dict[str, Any]) -> Plan:
        started = time.monotonic()
        own = relocated(self._ledger.sweep(part.sweep), self._ledger.folder)
        own = replace(own, settings=replace(own.settings, **limits))
        with reopened(own, self._folder) as (plan, executor):
            self._run(own, part, plan, executor, started)
        return plan

    def _begin(self, part: PartSweep, limits: dict[str, Any]) -> Plan:
        started, listener = time.monotonic(), self._listener_for(part)
        settings = parts.part_settings(self._plan.settings, self._workload, part.name)
        with executor_for(settings) as executor:
            listener(Progress("Reading the model"))
            try:
                plan = make_plan(replace(settings, **limits), executor)
            except RouteError as error:
                raise RouteError(f"For the {part.name}: {error}") from None
            own, plan = opened_sweep(plan, self._folder, self._ledger, executor, listener)
            record = self._ledger.sweep(self._sweep)
            begun = tuple(replace(p, sweep=own.id) if p == part else p for p in record.parts)
            self._ledger.save(replace(record, parts=begun))
            with self._folder.writer(own.id):
                self._run(own, part, plan, executor, started)
        return plan

    def _run(
        self, own: SweepRecord, part: PartSweep, plan: Plan, executor: Executor, started: float
    ) -> None:
        listener = self._listener_for(part)
        run_sweep(own.id, plan, self._folder, self._ledger, executor, started, listener)

    def _listener_for(self, part: PartSweep) -> Listener:
        """Pass a part's progress on as that of the whole. Its notes stay with its own sweep."""

        def listen(progress: Progress) -> None:
            trials = {"best": progress.best, "finished": progress.finished}
            renamed: dict[str, Any] = {
                key: replace(t, route=joined({part.name: t.route or Route({"route": "default"})}))
                for key, t in trials.items()
                if t
            }
            doing = f"The {part.name}: {progress.doing}"
            self._listener(replace(progress, doing=doing, sweep=self._sweep, note=None, **renamed))

        return listen
