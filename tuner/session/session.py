"""Puts the parts of the search together, from a plan and open resources.

This is the only place that sees both whole. Each part is handed just what it uses.
"""

import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial

from routetune.evaluators.backends.results import Layer
from routetune.evaluators.data.samples.workload import Split
from routetune.evaluators.gate.accuracy import Accuracy
from routetune.evaluators.gate.scores.stored import reference_score
from routetune.evaluators.passes.recipe import Recipe
from routetune.routes.build_variance import weigh
from routetune.routes.route import Route
from routetune.routes.strategies.base import Search
from routetune.search import retention
from routetune.search.budget import Budget, FinalsCost
from routetune.search.building import BuildCache, Builder, BuildSetup
from routetune.search.calibration import CalibrationRule
from routetune.search.capacity import Capacity
from routetune.search.device import Device
from routetune.search.evaluation import Evaluator
from routetune.search.listening import Listener, Say
from routetune.search.loop import SweepLoop
from routetune.search.progress import Reporter
from routetune.search.proposals import Proposer
from routetune.search.recipes import Recipes
from routetune.search.rewriting import Rewriter
from routetune.search.rounds import Rounds
from routetune.search.screening import Screener
from routetune.search.timing_caches import TimingCaches
from routetune.search.trials import Trials
from routetune.search.winner import FinalsStage
from routetune.session.executors import executor_for
from routetune.session.plan import Plan
from routetune.session.profiling import Profiler
from routetune.session.records import recorded_plan, require_one_file, require_still_holds
from routetune.session.refining import Refiner
from routetune.session.seal import is_whole
from routetune.session.survey import probe
from routetune.session.workload import prepare_workload, workload_of
from routetune.storage.folder import WorkFolder
from routetune.storage.ledger import Ledger
from routetune.storage.sweep_record import Limit, SweepRecord
from routetune.storage.trial_record import DEFAULT_TRIAL, Trial, by_route
from routetune.workers.device_jobs import TimeLayers
from routetune.workers.executor import Executor
from routetune.workers.flows import Flow
from routetune.workers.jobs import Rewritten
from routetune.workers.workers import Workers


class Session:
    """One sweep, open for work. Its maker must be the sweep's writer."""

    def __init__(
        self, sweep: str, plan: Plan, folder: WorkFolder, ledger: Ledger, executor: Executor
    ) -> None:
        self._sweep = sweep
        self._plan = plan
        self._folder = folder
        self._ledger = ledger
        self._executor = executor
        self._capacity = Capacity.of(plan.backend, plan.machine, plan.model, plan.settings.jobs)
        executor.resize(self._capacity.jobs)

        scratch = folder.scratch(sweep)
        self._workload = workload = workload_of(plan, folder)
        cache = BuildCache(ledger, folder.engines, plan.workload_name)
        workers = Workers(executor, partial(folder.log, sweep), plan.settings.trial_timeout_s)
        self._workers = workers
        self._device = Device(workers, plan.backend, plan.machine, folder.engines, workload)
        self._rewriter = Rewriter(workers, plan.model_path, workload, scratch, folder.models)
        self._build_setup = BuildSetup(
            plan.backend,
            plan.model.profiles,
            plan.builder_extras,
            TimingCaches(folder.timing_caches, plan.machine) if plan.keeps_timing_caches else None,
            plan.machine.gpu_uuid,
        )
        self._builder = Builder(workers, self._rewriter, self._build_setup, cache, scratch)

    def carry_on(self, started: float, listener: Listener) -> None:
        """Run the sweep to its end, unless nothing is left to do. The budget began at `started`."""
        before = self._ledger.sweep(self._sweep)
        finals = before.finals if self._is_settled(before) else None
        record = replace(
            before,
            touched=time.time(),
            settings=self._plan.settings,
            samples=self._workload.samples_read,
            reference_score=reference_score(self._workload),
            finals=finals,
        )
        self._ledger.save(record)
        if finals is None:
            self._complete(self._loop(started, listener))

    def evaluator(self, say: Say) -> Evaluator:
        plan = self._plan
        return Evaluator(
            self._workers,
            self._recipe_for(),
            self._rewriter,
            self._build,
            self._device,
            plan.criteria,
            CalibrationRule(self._workload.calibrates_on_generated, plan.written_precisions),
            self._capacity,
            say,
            [Trial(-1, each.route, repair=each.repair) for each in plan.warm_starts],
        )

    def rounds(self, contenders: Sequence[Trial], say: Say) -> Rounds:
        objective, seed = self._plan.objective, self._plan.settings.seed
        return Rounds(contenders, self._workers, self._device, objective, self._capacity, seed, say)

    def gate(self, trial: Trial) -> Accuracy:
        """Judge an engine that is in the store, or raise JobFailure."""
        flow = self._device.gate(trial, self._plan.criteria, Split.ALL, None)
        accuracy, _ = self._workers.complete(flow)
        return accuracy

    def adopt_engine(self, sha256: str) -> None:
        """Have `drop_new_engines` take an engine that was put in the store from elsewhere."""
        self._builder.built.add(sha256)

    def model_of(self, trial: Trial) -> Rewritten:
        """The model that a trial was built from, as `Rewriter.restore` gives it."""
        return self._workers.complete(self._rewriter.restore(trial))

    def time_layers(self, trial: Trial, model: Rewritten) -> list[Layer]:
        """Build a trial's model with profiling on, and time each layer."""
        assert trial.recipe is not None
        job = TimeLayers(
            self._plan.backend,
            model.path,
            {**self._build_setup.options(trial.recipe), **trial.recipe.run_options},
            self._workload,
            self._folder.scratch(self._sweep) / f"profile-{trial.id}",
            self._plan.machine.gpu_uuid,
            self._folder.engines.cache_path(trial.engine_sha256) if trial.engine_sha256 else None,
        )
        return self._workers.complete(self._workers.step(job, trial.id))

    def drop_new_engines(self) -> None:
        """Delete the engines that were built here, unless a sweep needs them."""
        retention.drop_unneeded(self._folder, self._ledger, self._builder.built)

    def _recipe_for(self) -> Callable[[Route], Recipe]:
        plan = self._plan
        return Recipes(plan.backend, plan.machine, plan.model, plan.catalog).for_route

    def _build(self, trial: Trial) -> Flow[Trial]:
        return self._builder.build(trial)

    def _search(self) -> Search:
        return self._plan.search()

    def _limited(self, budget: Budget) -> Budget:
        return budget

    def _loop(self, started: float, listener: Listener) -> SweepLoop:
        sweep, plan, folder, ledger = self._sweep, self._plan, self._folder, self._ledger
        settings, size_bytes = plan.settings, plan.model.size_bytes
        trials = Trials(ledger.trials(sweep), plan.criteria, partial(ledger.save_trials, sweep))
        budget = Budget(
            trials,
            started,
            settings.budget_s,
            settings.max_trials,
            self._capacity.batch_size * self._executor.devices,
            FinalsCost(plan.objective.final_window, size_bytes, self._capacity.jobs),
            builds_in_turn=plan.times_kernels,
        )
        budget = self._limited(budget)
        log_of, add_notes = partial(folder.log, sweep), partial(ledger.add_notes, sweep)
        reporter = Reporter(
            sweep,
            trials,
            budget,
            plan.planned_trials(),
            plan.fewest_trials,
            listener,
            log_of,
            add_notes,
        )
        screener = Screener(
            self._device,
            plan.criteria,
            plan.objective,
            settings.max_memory_bytes,
            settings.seed,
            reporter.say,
            reporter.note,
        )
        new_rounds = partial(self.rounds, say=reporter.say)
        profiler = Profiler(sweep, plan, folder, self, self._executor, reporter.say)
        refiner = Refiner(sweep, plan, folder, self._executor, profiler, reporter.say)
        last = partial(refiner.last_routes, trials, budget, reporter.note) if plan.refines else list
        return SweepLoop(
            Proposer(self._search(), trials, [each.route for each in plan.warm_starts], last),
            trials,
            budget,
            self.evaluator(reporter.say),
            screener,
            FinalsStage(trials, folder.engines, new_rounds, budget.allows, reporter.note),
            retention.Retention(
                sweep, folder, ledger, self._builder.built, size_bytes, settings.keep_engines
            ),
            reporter,
        )

    def _complete(self, loop: SweepLoop) -> None:
        """Run the loop, and store its result with all that the winner needs."""
        finals = loop.run()
        trials = list(loop.trials)
        if finals.winner is not None:
            self._rewriter.store(loop.trials[finals.winner])
            if self._plan.times_kernels:
                costs = {route: each.cost for route, each in by_route(trials).items() if each.cost}
                finals = replace(
                    finals, build_variance=weigh(loop.trials[finals.winner].route, costs)
                )
        finals = replace(finals, kept_files=retention.files_to_keep(trials, finals))
        if finals.stopped_by is None:
            loop.reporter.note(_routes_left_out(self._plan, loop.trials))
        self._ledger.drop_unfinished(self._sweep)
        self._ledger.save(replace(self._ledger.sweep(self._sweep), finals=finals))
        loop.retention.finish(trials, finals)

    def _is_settled(self, record: SweepRecord) -> bool:
        """Whether it is complete, its winner is still on disk, and its limits allow no more."""
        finals = record.finals
        if finals is None or finals.stopped_by is Limit.BUDGET:
            return False
        if finals.stopped_by is Limit.MAX_TRIALS:
            most = self._plan.settings.max_trials
            if most is None or most > (record.settings.max_trials or 0):
                return False
        needed = (each for each in finals.finalists if each.id in (DEFAULT_TRIAL, finals.winner))
        return all(self._folder.engines.is_intact(each.engine_sha256) for each in needed)


def _routes_left_out(plan: Plan, trials: Trials) -> list[str]:
    """A note, if a search that lists every route was spared some."""
    if plan.settings.routes is not None or plan.listed is not None or plan.strategy != "full":
        return []
    if not (untried := trials.untried(plan.space)):
        return []
    return [f"{len(untried)} routes were left out, since their precision had failed in others."]


@contextmanager
def reopened(
    record: SweepRecord, folder: WorkFolder, *, takes_parts: bool = False
) -> Iterator[tuple[Plan, Executor]]:
    """Be a recorded sweep's writer, once its files and its machine are found to be the same."""
    if not takes_parts:
        require_one_file(record)
    with folder.writer(record.id), executor_for(record.settings) as executor:
        plan = recorded_plan(record)
        plan = replace(plan, machine=probe(plan.backend, executor, plan.settings))
        require_still_holds(record.id, plan, plan.machine)
        if not is_whole(workload_of(plan, folder)):
            prepare_workload(plan, folder, executor)
        yield plan, executor
