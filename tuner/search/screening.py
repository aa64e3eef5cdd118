"""Screening: the first timing of a batch's engines, which only picks the finalists."""

import random
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from routetune.evaluators.backends.results import Timing
from routetune.evaluators.backends.timing import Window
from routetune.evaluators.gate.criteria import Criteria
from routetune.search import duplicates, memory
from routetune.search.device import Device
from routetune.search.evaluation import describe
from routetune.search.objective import Objective
from routetune.search.race import Entrant, race
from routetune.search.trials import judged
from routetune.storage.trial_record import Speed, Trial
from routetune.workers.executor import JobFailure

_MIB = 1 << 20


@dataclass(frozen=True)
class Screener:
    """Learns the speed of gated trials, and whether they keep within the user's bounds."""

    device: Device
    criteria: Criteria
    objective: Objective
    max_memory_bytes: int | None
    seed: int
    say: Callable[[str], None]
    note: Callable[[Sequence[str]], None]

    def screen(
        self, gated: Sequence[Trial], best: Trial | None, deadline: float | None
    ) -> list[Trial]:
        """Race the distinct engines against the best so far. Commit the results together."""
        distinct, repeated = duplicates.split(gated)
        if not distinct:
            return []
        self.say(f"Timing {describe(distinct, 'engines')}")
        if best and not self.device.has_engine(best):
            best = None
        timed = self._race(distinct, best, deadline)
        self.note(self.device.gpu_disturbances())
        return [*map(self._with_memory, timed), *repeated]

    def _race(self, trials: list[Trial], best: Trial | None, deadline: float | None) -> list[Trial]:
        by_id = {trial.id: trial for trial in (*trials, best) if trial}

        def stopwatch(id: int, window: Window) -> Timing | None:
            try:
                return self.device.time(by_id[id], window)
            except JobFailure as failure:
                by_id[id] = replace(by_id[id], failure=failure.failure)
                return None

        def is_late() -> bool:
            return deadline is not None and time.monotonic() > deadline

        # An engine that only missed the threshold is timed briefly too, for the frontier.
        entrants = [self._entrant(t) for t in trials if t.loss is not None or t.is_default]
        anchor = (self._entrant(best), best.cost) if best and best.cost else None
        shuffler = random.Random(f"{self.seed}/{trials[0].id}")
        with self.device.exclusive():
            costs = race(entrants, anchor, stopwatch, self.objective, shuffler, is_late)
        for entrant in entrants:
            if entrant.id in costs:
                timing = Timing.joined(entrant.timings)
                by_id[entrant.id] = replace(
                    by_id[entrant.id],
                    speed=Speed.of(timing),
                    cost=costs[entrant.id],
                    violation=self.objective.violation(timing),
                )
        return [by_id[trial.id] for trial in trials]

    def _entrant(self, trial: Trial) -> Entrant:
        can_win = judged(trial, self.criteria).is_eligible
        return Entrant(trial.id, can_win, self.objective.batch_ratio(trial.route))

    def _with_memory(self, trial: Trial) -> Trial:
        limit = self.max_memory_bytes
        if limit is None or trial.cost is None:
            return trial
        try:
            used, is_sure = memory.settled_bytes(
                lambda: self.device.memory_bytes(trial),
                lambda: bool(self.device.gpu_disturbances()),
            )
        except JobFailure as failure:
            return replace(trial, failure=failure.failure)
        if not is_sure:
            self.note([memory.UNSETTLED])
        violation = trial.violation
        if used > limit and violation is None:
            violation = f"it takes {used / _MIB:.0f} MiB, over --max-memory {limit / _MIB:g} MiB"
        return replace(trial, memory_bytes=used, violation=violation)
