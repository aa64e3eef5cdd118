"""The sweep: ask the strategy for routes, try them in waves, hold the finals."""

import shutil
import time
from collections.abc import Sequence
from dataclasses import replace

from routetune.evaluators.backends import watch
from routetune.routes import strategies
from routetune.routes.route import Route
from routetune.routes.strategies.base import Outcome, drive
from routetune.search import closing, retention
from routetune.search.clock import Clock
from routetune.search.history import History
from routetune.search.progress import Listener, Progress
from routetune.search.rig import Rig
from routetune.search.stages import Stages
from routetune.search.wave import Wave
from routetune.storage.errors import writing
from routetune.storage.records import Status, Sweep, Trial

# Even one worker builds this many before timing them, so that there is a race to run.
_SMALLEST_WAVE = 8
# A trial that was under way at this many kills may be their cause, and is tried by itself.
_ALONE_AFTER = 3
_GIVE_UP_AFTER = 6
# Until this many are stored, a loser's engine stays, in case a later route shares it.
_SPARE_ENGINES = 32


class Loop:
    def __init__(self, rig: Rig, sweep: Sweep, started: float, listener: Listener) -> None:
        self.rig, self.sweep, self.listener = rig, sweep, listener
        self.settings = rig.setup.settings
        self.history, self.stages = History(rig), Stages(rig)
        self.clock = Clock(rig.setup, started)
        self.done = self.done_before = self.asked = self.history.finished
        self.total: int | None = None
        self.stopped_by: str | None = None

    def run(self) -> None:
        if "selected_from" not in self.sweep.setup:
            self.total = self.planned_trials()
            drive(self.rig.setup.search(), self.answer)
        self.total = self.done
        finals, notes = closing.close(self.rig, self.history, self.clock, self.retry, self.say)
        self.note(notes)
        self.rig.ledger.drop_pending(self.sweep.id)
        kept = {*finals["engines"], *retention.worth_keeping(list(self.history))}
        finals |= {"stopped_by": self.stopped_by, "engines": sorted(kept)}
        self.rig.ledger.save(replace(self.sweep, finals=finals))
        self.drop_engines_but(kept)

    def answer(self, routes: list[Route]) -> list[Outcome] | None:
        """Try the routes that are new, after the default one. None ends the search."""
        while new := [
            r for r in dict.fromkeys([Route(), *routes]) if not self.history.is_finished(r)
        ]:
            self.asked = self.done + len(new)
            room = (self.settings.max_trials or self.asked) - self.done
            until = self.clock.search_ends(self.default)
            is_late = until is not None and time.monotonic() >= until
            if room <= 0 or (is_late and self.default):
                self.stopped_by = "max_trials" if room <= 0 else "budget"
                return None
            if until is not None and not self.default:  # There is no result without this one.
                self.try_wave([self.history.trial_for(Route())], None)
            else:
                setup = self.rig.setup
                each = min(setup.open_engines, max(_SMALLEST_WAVE, 2 * setup.jobs))
                size = min(room, each * self.rig.executor.devices)
                self.try_wave([self.history.trial_for(route) for route in new[:size]], until)
        return [self.history.outcome(route) for route in routes]

    def try_wave(self, trials: Sequence[Trial], until: float | None) -> None:
        if suspect := next((trial for trial in trials if trial.attempts >= _ALONE_AFTER), None):
            if suspect.attempts >= _GIVE_UP_AFTER:
                reason = f"the sweep was killed {suspect.attempts} times while it was under way"
                return self.finish([replace(suspect, status=Status.CRASHED, reason=reason)])
            self.history.save(trials)
            trials = [suspect]
        started = [replace(trial, attempts=trial.attempts + 1) for trial in trials]
        self.history.save(started)
        wave = Wave(self.rig, self.stages, self.history, until, self.say)
        try:
            for finished in wave.run(started):
                self.finish(finished)
        except BaseException:  # Only a kill, which gets no further, counts against a trial.
            self.forgive(trials)
            raise
        self.note(watch.gpu_disturbances(self.rig.setup.machine, self.rig.executor.live_workers))
        self.stages.tidy(keep_open=None if self.rig.setup.info.is_large else self.history.best)
        self.make_room()
        for trial in self.forgive(trials) if len(trials) > 1 else ():
            if not wave.is_late():  # It ran out of memory beside the others.
                self.rig.executor.reset()
                self.try_wave([trial], until)
        return None

    def retry(self, trial: Trial) -> None:
        """Build, gate and time again a finished trial whose engine is gone."""
        self.done -= 1
        self.history.save([trial.afresh()])
        self.try_wave([trial.afresh()], None)

    def forgive(self, trials: Sequence[Trial]) -> list[Trial]:
        now = ((self.history[trial.id], trial.attempts) for trial in trials)
        pending = [replace(t, attempts=before) for t, before in now if t.status == Status.PENDING]
        if pending:
            self.history.save(pending)
        return pending

    def finish(self, trials: list[Trial]) -> None:
        self.history.save(trials)
        for trial in sorted(trials, key=lambda trial: trial.id):
            self.done += 1
            log = self.rig.folder.log(self.sweep.id, trial.id)
            with writing(log), log.open("a", encoding="utf-8", errors="replace") as file:
                file.write(f"{trial.route}: {trial.status}. {trial.reason or ''}\n")
            self.listener(replace(self.progress("Recording"), finished=trial))

    def make_room(self) -> None:
        store, size = self.rig.folder.engines, self.rig.setup.info.size_bytes
        is_tight = shutil.disk_usage(store.folder).free < 4 * _SPARE_ENGINES * size
        if is_tight or len(self.stages.built) > _SPARE_ENGINES:
            self.drop_engines_but(retention.worth_keeping(list(self.history)))
            self.stages.built.clear()

    def drop_engines_but(self, kept: set[str]) -> None:
        if not self.settings.keep_engines:
            own = {trial.engine_sha256 for trial in self.history if trial.engine_sha256}
            spare = (own | self.stages.built) - kept
            retention.drop_engines(
                self.rig.ledger, self.rig.folder.engines, spare, of=self.sweep.id
            )

    def planned_trials(self) -> int | None:
        space, most = self.rig.setup.space, self.settings.max_trials
        if (listed := self.rig.setup.listed) is not None:
            return min(count := len({Route(), *listed}), most or count)
        if (planned := strategies.planned_count(self.settings.search, space)) is None:
            return most
        planned += all(product.start != Route() for product in space.products)
        return min(planned, most or planned)

    @property
    def default(self) -> Trial | None:
        return self.history[0] if self.history.is_finished(Route()) else None

    def progress(self, doing: str) -> Progress:
        total = self.total and max(self.total, self.done)
        left = max(total or 0, self.asked if total is None else 0, self.done) - self.done
        remaining_s = self.clock.remaining_s(
            max(0, self.done - self.done_before), left, self.default
        )
        return Progress(
            doing, self.sweep.id, self.done, total, remaining_s, self.history.best, self.default
        )

    def say(self, doing: str) -> None:
        self.listener(self.progress(doing))

    def note(self, notes: Sequence[str]) -> None:
        if new := [note for note in dict.fromkeys(notes) if note not in self.sweep.notes]:
            self.sweep = replace(self.sweep, notes=[*self.sweep.notes, *new])
            self.rig.ledger.save(self.sweep)
        for note in new:
            self.listener(replace(self.progress("Timing"), note=note))
