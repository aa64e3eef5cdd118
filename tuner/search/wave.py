"""One wave of trials: built and gated side by side, then timed one at a time on an idle device."""

import contextlib
import random
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any

from routetune.evaluators.backends import watch
from routetune.evaluators.backends.timing import Window
from routetune.evaluators.gate.criteria import Criteria
from routetune.evaluators.results import Accuracy, Timing, parts_of
from routetune.search.history import History
from routetune.search.mending import mend
from routetune.search.race import Entrant, race
from routetune.search.rig import Rig
from routetune.search.stages import Stages
from routetune.search.twins import as_twin
from routetune.storage.records import Status, Trial
from routetune.workers import device_jobs
from routetune.workers.flows import Flow, OutOfTime, complete, run_flows, step
from routetune.workers.tasks import TaskFailure


class Wave:
    """A trial that this does not yield stays pending: time ran out, or it needs room alone."""

    def __init__(
        self,
        rig: Rig,
        stages: Stages,
        history: History,
        until: float | None,
        say: Callable[[str], None],
    ) -> None:
        self.rig, self.stages, self.history, self.until, self.say = rig, stages, history, until, say
        self.originals = history.engines()
        self.crowded = False

    def run(self, trials: Sequence[Trial]) -> Iterator[list[Trial]]:
        """Yield trials as they finish. Those in one list must be committed together."""
        self.crowded = len(trials) > 1
        anchor = self.history.best
        if anchor and not self.rig.folder.engines.has(anchor.engine_sha256):
            anchor = None
        gated: list[Trial] = []
        with contextlib.suppress(OutOfTime):
            flows = [self.build_and_gate(self.mended(trial), anchor) for trial in trials]
            self.say(
                f"Building {len(trials)} routes" if self.crowded else f"Building {trials[0].route}"
            )
            flows += [self.warm(anchor)] if anchor and not self.rig.setup.info.is_large else []
            for trial in filter(None, run_flows(self.rig.executor, flows, self.until)):
                if trial.status == Status.PENDING:
                    gated.append(trial)
                else:
                    yield [trial]
        distinct, twins = self.split_twins(gated)
        if distinct:
            self.say(
                f"Timing {len(distinct)} engines" if self.crowded else f"Timing {distinct[0].route}"
            )
            yield self.bound_memory(self.time(distinct, anchor)) + twins

    def mended(self, trial: Trial) -> Trial:
        if not self.rig.setup.repairs_itself(trial.route) or "repair" in trial.detail:
            return trial
        alike = [t for t in self.history if t.route.get("precision") == trial.route["precision"]]
        hint = next((t.kept_nodes for t in reversed(alike) if t.kept_nodes), [])
        try:
            trial = mend(self.rig, self.stages, trial, frozenset(hint), self.until, self.say)
        except TaskFailure as failure:
            return failed(trial, failure)
        self.history.save([trial])
        return trial

    def build_and_gate(self, trial: Trial, anchor: Trial | None) -> Flow[Trial | None]:
        if trial.status != Status.PENDING:
            return trial
        try:
            trial = yield from self.stages.build(trial, trial.kept_nodes)
            if original := self.originals.get(self.rig.engine(trial).key):
                return as_twin(trial, original)
            accuracy, notes = yield from self.stages.gate(trial, kin=anchor)
        except TaskFailure as failure:
            return None if failure.out_of_memory and self.crowded else failed(trial, failure)
        detail = {**trial.detail, "notes": notes} if notes else trial.detail
        gated = replace(trial, loss=accuracy.loss, losses=accuracy.losses, detail=detail)
        return replace(gated, reason=accuracy.fault)

    def warm(self, anchor: Trial) -> Flow[Trial | None]:
        with contextlib.suppress(TaskFailure):
            yield from self.stages.open(anchor)
        return None

    def split_twins(self, trials: list[Trial]) -> tuple[list[Trial], list[Trial]]:
        """Of routes with one engine, the nearest to the default stands for it."""
        distinct, twins = [], []
        for trial in sorted(trials, key=lambda trial: (len(trial.route), trial.id)):
            original = self.originals.setdefault(self.rig.engine(trial).key, trial)
            if original is trial:
                distinct.append(trial)
            else:
                twins.append(as_twin(trial, original))
        return distinct, twins

    def time(self, trials: list[Trial], anchor: Trial | None) -> list[Trial]:
        """An engine that only missed the threshold gets a glance, for the frontier."""
        setup, by_id = self.rig.setup, {trial.id: trial for trial in (*trials, anchor) if trial}
        judged = {trial.id: judge(trial, setup.criteria) for trial in trials}
        entrants = [
            Entrant(t.id, t.status == Status.ELIGIBLE, setup.batch_ratio(t.route))
            for t in judged.values()
            if t.loss is not None or t.id == 0
        ]

        def stopwatch(id: int, visit: Window) -> Timing | None:
            engine = self.rig.engine(by_id[id])
            task = self.rig.task(device_jobs.Time(engine, visit), by_id[id], seat=engine.key)
            try:
                return complete(self.rig.executor, step(task))
            except TaskFailure as failure:
                if id in judged:
                    judged[id] = failed(judged[id], failure)
                return None

        reference = None
        if anchor and anchor.cost:
            reference = Entrant(anchor.id, True, setup.batch_ratio(anchor.route)), anchor.cost
        shuffler = random.Random(f"{setup.settings.seed}/{trials[0].id}")
        with watch.gpu_lock(setup.machine.gpu_uuid, exclusive=True):
            costs = race(entrants, reference, stopwatch, setup.objective, shuffler, self.is_late)
        for entrant in (entrant for entrant in entrants if entrant.id in costs):
            timing = Timing.joined(entrant.timings)
            trial = replace(timed(judged[entrant.id], timing), cost=costs[entrant.id])
            judged[trial.id] = bounded(trial, setup.objective.violation(timing))
        return list(judged.values())

    def bound_memory(self, trials: list[Trial]) -> list[Trial]:
        limit = self.rig.setup.settings.max_memory_bytes
        return [t if limit is None or t.cost is None else self.weigh(t, limit) for t in trials]

    def weigh(self, trial: Trial, limit: int) -> Trial:
        self.rig.executor.reset()
        task = self.rig.task(device_jobs.MeasureMemory(self.rig.engine(trial)), trial)
        try:
            with watch.gpu_lock(self.rig.setup.machine.gpu_uuid, exclusive=False):
                used = complete(self.rig.executor, step(task))
        except TaskFailure as failure:
            return failed(trial, failure)
        finally:
            self.rig.executor.reset()
        over = f"it takes {used / 2**20:.0f} MiB, over --max-memory {limit / 2**20:g} MiB"
        trial = replace(trial, detail={**trial.detail, "memory_bytes": used})
        return bounded(trial, over if used > limit else None)

    def is_late(self) -> bool:
        return self.until is not None and time.monotonic() > self.until


def judge(trial: Trial, criteria: Criteria) -> Trial:
    """Hold a gated trial's losses against the thresholds."""
    accuracy = Accuracy(trial.losses, None if trial.loss is not None else trial.reason)
    reason = criteria.reason(accuracy)
    judged = replace(trial, status=Status.INACCURATE if reason else Status.ELIGIBLE, reason=reason)
    return bounded(judged, trial.detail.get("violation"))


def bounded(trial: Trial, violation: str | None) -> Trial:
    """A broken bound is remembered, since it holds at any threshold."""
    if violation is None:
        return trial
    trial = replace(trial, detail={**trial.detail, "violation": violation})
    is_eligible = trial.status == Status.ELIGIBLE
    return replace(trial, status=Status.FAILED, reason=violation) if is_eligible else trial


def timed(trial: Trial, timing: Timing) -> Trial:
    def figures(each: Timing) -> dict[str, Any]:
        return {name: getattr(each, name) for name in ("median_ms", "p99_ms", "throughput_qps")}

    if len(parts := parts_of(timing)) > 1:
        trial = replace(trial, detail={**trial.detail, "profiles": list(map(figures, parts))})
    return replace(trial, **figures(timing))


def failed(trial: Trial, failure: TaskFailure) -> Trial:
    return replace(trial, status=failure.status, reason=failure.reason, cost=None)
