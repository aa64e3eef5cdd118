"""A sweep that is open for work: its plan, with the resources that every command on it uses."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from typing import TypeVar

from routetune.evaluators.data.samples.workload import Split
from routetune.evaluators.gate.accuracy import Accuracy
from routetune.search import retention
from routetune.search.building import BuildCache, Builder, BuildSetup
from routetune.search.calibration import CalibrationRule
from routetune.search.capacity import Capacity
from routetune.search.device import Device
from routetune.search.evaluation import Evaluator
from routetune.search.listening import Say
from routetune.search.recipes import Recipes
from routetune.search.rewriting import Rewriter
from routetune.search.rounds import Rounds
from routetune.search.timing_caches import TimingCaches
from routetune.session.executors import executor_for
from routetune.session.identity import identity_to_run, require_unchanged
from routetune.session.plan import Plan
from routetune.session.records import recorded_plan, require_one_file, require_still_holds
from routetune.session.seal import is_whole
from routetune.session.survey import probe
from routetune.session.workload import prepare_workload, workload_of
from routetune.storage.folder import WorkFolder
from routetune.storage.ledger import Ledger
from routetune.storage.sweep_record import SweepRecord
from routetune.storage.trial_record import Trial
from routetune.workers.executor import Executor, Job
from routetune.workers.flows import Workers
from routetune.workers.jobs import Rewritten

T = TypeVar("T")


@dataclass
class Session:
    """Its maker must be the sweep's writer."""

    id: str
    plan: Plan
    folder: WorkFolder
    ledger: Ledger
    executor: Executor

    def __post_init__(self) -> None:
        plan, folder = self.plan, self.folder
        self.capacity = Capacity.of(plan.backend, plan.machine, plan.model, plan.settings.jobs)
        self.executor.resize(self.capacity.jobs)
        self.scratch = scratch = folder.scratch(self.id)
        self.workload = workload = workload_of(plan, folder)
        self.log_of = partial(folder.log, self.id)
        self.workers = workers = Workers(self.executor, self.log_of, plan.settings.trial_timeout_s)
        self.device = Device(workers, plan.backend, plan.machine, folder.engines, workload)
        self.rewriter = Rewriter(workers, plan.model_path, workload, scratch, folder.models)
        setup = BuildSetup(
            plan.backend,
            plan.model.profiles,
            plan.builder_extras,
            TimingCaches(folder.timing_caches, plan.machine) if plan.keeps_timing_caches else None,
            plan.machine.gpu_uuid,
        )
        cache = BuildCache(self.ledger, folder.engines, plan.workload_name)
        self.builder = Builder(workers, self.rewriter, setup, cache, scratch)

    @property
    def record(self) -> SweepRecord:
        """The sweep as the ledger has it now."""
        return self.ledger.sweep(self.id)

    def evaluator(self, say: Say) -> Evaluator:
        plan = self.plan
        return Evaluator(
            self.workers,
            Recipes(plan.backend, plan.machine, plan.model, plan.catalog).for_route,
            self.rewriter,
            self.builder.build,
            self.device,
            plan.criteria,
            CalibrationRule(self.workload.calibrates_on_generated, plan.written_precisions),
            self.capacity,
            say,
            [Trial(-1, each.route, repair=each.repair) for each in plan.warm_starts],
        )

    def rounds(
        self,
        contenders: Sequence[Trial],
        say: Say,
        ends_in: Callable[[float], None] = lambda seconds: None,
    ) -> Rounds:
        objective, seed = self.plan.objective, self.plan.settings.seed
        means = self.workers, self.device, objective, self.capacity
        return Rounds(contenders, *means, seed, say, ends_in)

    def do(self, job: Job[T], trial: int) -> T:
        """Run one job, logged under this trial, or raise JobFailure."""
        return self.workers.complete(self.workers.step(job, trial))

    def gate(self, trial: Trial) -> Accuracy:
        """Judge an engine that is in the store, or raise JobFailure."""
        flow = self.device.gate(trial, self.plan.criteria, Split.ALL, None)
        accuracy, _ = self.workers.complete(flow)
        return accuracy

    def adopt_engine(self, sha256: str) -> None:
        """Have `drop_new_engines` take an engine that was put in the store from elsewhere."""
        self.builder.built.add(sha256)

    def model_of(self, trial: Trial) -> Rewritten:
        """The model that a trial was built from, as `Rewriter.restore` gives it."""
        return self.workers.complete(self.rewriter.restore(trial))

    def drop_new_engines(self) -> None:
        """Delete the engines that were built here, unless a sweep needs them."""
        retention.drop_unneeded(self.folder, self.ledger, self.builder.built)


@contextmanager
def reopened(
    record: SweepRecord,
    folder: WorkFolder,
    ledger: Ledger,
    *,
    takes_parts: bool = False,
    needs_source: bool = True,
) -> Iterator[Session]:
    """Be a recorded sweep's writer, once its files and its machine are found to be the same.

    Work on stored engines and samples has no need of the model or the samples that the user gave.
    """
    if not takes_parts:
        require_one_file(record)
    with folder.writer(record.id), executor_for(record.settings) as executor:
        plan = recorded_plan(record)
        plan = replace(plan, machine=probe(plan.backend, executor, plan.settings))
        has_samples = is_whole(workload_of(plan, folder))
        if needs_source or not has_samples:
            require_still_holds(record.id, plan, plan.machine)
        else:
            require_unchanged(record.id, plan.identity, identity_to_run(plan))
        if not has_samples:
            prepare_workload(plan, folder, executor)
        yield Session(record.id, plan, folder, ledger, executor)
