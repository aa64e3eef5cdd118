"""Gates and times a model in parts as a whole, from the engines that its parts' sweeps kept."""

import math
import time
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

from routetune.configs.errors import MachineError
from routetune.evaluators.backends import watch
from routetune.evaluators.backends.results import Timing
from routetune.evaluators.gate.accuracy import Accuracy
from routetune.evaluators.parts.recording import Recording
from routetune.routes.route import DEFAULT_ROUTE, Route
from routetune.search import whole
from routetune.search.listening import Listener, Progress
from routetune.search.retention import frontier
from routetune.search.trials import Trials, fastest
from routetune.search.whole import Choice, WholeSearch
from routetune.session.records import recorded_plan
from routetune.session.relocation import relocated
from routetune.storage.folder import WorkFolder
from routetune.storage.ledger import Ledger
from routetune.storage.sweep_record import Finals, Limit, SweepRecord
from routetune.storage.trial_record import Trial, by_route
from routetune.workers.executor import Executor, JobFailure
from routetune.workers.part_jobs import Assembly, GateWhole, PartEngine, TimeWholes
from routetune.workers.workers import Workers

_BUSY = "Other programs kept the CPU busy. Stop them, and confirm with `tune verify`."


class PartSweeps:
    """The sweeps of a whole's parts, as the ledger has them. The slowest part comes first."""

    def __init__(self, record: SweepRecord, ledger: Ledger) -> None:
        assert record.whole is not None
        self.records = {
            part.name: relocated(ledger.sweep(part.sweep), ledger.folder)
            for part in record.whole.parts
            if part.sweep
        }
        self._trials = {name: ledger.trials(own.id) for name, own in self.records.items()}

    def choice(self, route: Route) -> Choice | None:
        """The trial of each part that a route of the whole stands for, if they all still exist."""
        found = {n: by_route(t).get(whole.own_route(n, route)) for n, t in self._trials.items()}
        present = {name: trial for name, trial in found.items() if trial}
        return present if len(present) == len(found) else None

    def still_has(self, trial: Trial) -> bool:
        """Whether the parts' engines are those that a trial of the whole was measured with."""
        choice = self.choice(trial.route)
        return choice is not None and whole.engines_sha256(choice) == trial.engine_sha256

    def candidates(self, name: str) -> list[Trial]:
        """A part's winner, then the ever more accurate engines that still beat its default.

        Where the default stands, its fastest finalist is taken: the finals of the whole decide.
        """
        finals, trials = self.records[name].finals, self._trials[name]
        winner = next((trial for trial in trials if finals and trial.id == finals.winner), None)
        if winner is None:
            return []
        default = trials[0]
        if winner.is_default and finals:
            final_ms = {each.id: each.speed.median_ms for each in finals.finalists}
            timed = (trial for trial in trials if trial.is_eligible and trial.id in final_ms)
            winner = min(timed, key=lambda trial: final_ms[trial.id], default=winner)
        limit = default.cost if default.is_eligible and default.cost else math.inf
        safer = (
            t for t in frontier(trials) if t.is_eligible and (t.loss or 0) < (winner.loss or 0)
        )
        return [winner, *(trial for trial in safer if (trial.cost or 0) < limit)]


class WholeSession:
    """The last stage of a sweep of a model in parts. Its maker must be the sweep's writer."""

    def __init__(
        self,
        record: SweepRecord,
        recording: Recording,
        folder: WorkFolder,
        ledger: Ledger,
        executor: Executor,
        started: float,
        listener: Listener,
    ) -> None:
        self._record = record
        self._recording = recording
        self._folder = folder
        self._ledger = ledger
        self._listener = listener
        self._parts = PartSweeps(record, ledger)
        self._examples = Path(record.settings.inputs[0].path)
        self._deadline = started + (record.settings.budget_s or math.inf)
        log_of = partial(folder.log, record.id)
        self._workers = Workers(executor, log_of, record.settings.trial_timeout_s)

    def finish(self, earlier: Finals | None) -> None:
        """Search, hold the finals unless the `earlier` ones still stand, and store the result."""
        record, ledger, parts = self._record, self._ledger, self._parts
        assert record.whole is not None
        if not all(parts.still_has(t) for t in ledger.trials(record.id) if t.state.is_finished):
            ledger.start_over(record)
            earlier = None
        save = partial(ledger.save_trials, record.id)
        trials = Trials(ledger.trials(record.id), record.whole.criteria, save)
        candidates = {name: parts.candidates(name) for name in parts.records}
        defaults = self._choice(DEFAULT_ROUTE)
        search = WholeSearch(
            defaults, candidates, trials, self._gate, self._has_time, self._announce
        )
        leader, is_done = search.best()
        kept = [trial for trial in trials if trial.is_eligible and self._has_engines(trial)]
        contenders = whole.finalists(trials, leader, fastest(kept))
        # A budget may have ended the earlier finals while they were in doubt.
        finals = None if earlier and earlier.stopped_by is Limit.BUDGET else earlier
        if finals is None or [each.id for each in finals.finalists] != [t.id for t in contenders]:
            finals = whole.hold_finals(contenders, partial(self._round, contenders), self._has_time)
        limits = [own.finals.stopped_by for own in parts.records.values() if own.finals]
        stopped_by = next(filter(None, limits), None) if is_done else Limit.BUDGET
        engines = (t.engine_sha256 for c in contenders for t in self._choice(c.route).values())
        finals = replace(
            finals, stopped_by=stopped_by, kept_files=tuple(sorted(set(map(str, engines))))
        )
        ledger.drop_unfinished(record.id)
        ledger.save(replace(ledger.sweep(record.id), touched=time.time(), finals=finals))

    def _choice(self, route: Route) -> Choice:
        choice = self._parts.choice(route)
        assert choice is not None
        return choice

    def _has_engines(self, trial: Trial) -> bool:
        own = self._choice(trial.route).values()
        return all(self._folder.engines.has(each.engine_sha256) for each in own)

    def _assembly(self, choice: Choice) -> Assembly:
        store, engines = self._folder.engines, {}
        for name, trial in choice.items():
            plan, sha256 = recorded_plan(self._parts.records[name]), str(trial.engine_sha256)
            path, kernels = store.path(sha256), store.cache_path(sha256)
            engines[name] = PartEngine(
                plan.backend, path, trial.run_options, kernels, plan.model.inputs
            )
        assert self._record.settings.processor_folder is not None
        return Assembly(engines, self._record.settings.processor_folder)

    def _gate(self, choice: Choice, trial: int) -> tuple[Accuracy, Timing]:
        assert self._record.whole is not None and self._record.whole.criteria.score is not None
        self._listener(Progress("Answering the samples with the whole model", self._record.id))
        bound = self._record.whole.criteria.score
        job = GateWhole(self._assembly(choice), self._examples, self._recording, bound)
        with watch.gpu_lock(self._record.machine.gpu_uuid, exclusive=False):
            return self._workers.complete(self._workers.step(job, trial))

    def _round(self, contenders: Sequence[Trial], number: int) -> Mapping[int, Timing]:
        """Each round has a fresh process, and the device to itself."""
        record = self._record
        self._listener(Progress(f"Timing the whole model afresh: round {number + 1}", record.id))
        assemblies = {trial.id: self._assembly(self._choice(trial.route)) for trial in contenders}
        seed = f"{record.settings.seed}/{number}"
        job = TimeWholes(assemblies, self._examples, self._recording.timed, seed)
        self._workers.reset()
        if number == 0:
            is_busy = watch.cpu_disturbances(record.machine)
            self._ledger.add_notes(record.id, [_BUSY] if is_busy else [])
        try:
            with watch.gpu_lock(record.machine.gpu_uuid, exclusive=True):
                return self._workers.complete(self._workers.step(job, contenders[-1].id))
        except JobFailure as failure:
            raise MachineError(
                f"The finals broke off: {failure}. Free some memory, and run "
                f"`tune resume {record.id}`."
            ) from None

    def _has_time(self) -> bool:
        return time.monotonic() < self._deadline

    def _announce(self, trial: Trial) -> None:
        doing = "Answering the samples with the whole model"
        self._listener(Progress(doing, self._record.id, trial.id + 1, finished=trial))
