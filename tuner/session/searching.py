"""Puts the loop together for one run of a sweep, and stores its result."""

import time
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

from routetune.evaluators.gate.scores.stored import reference_score
from routetune.routes.build_variance import weigh
from routetune.routes.strategies.base import Search
from routetune.search import retention, standing
from routetune.search.budget import Budget, FinalsCost
from routetune.search.evaluation import Evaluator
from routetune.search.listening import Listener, Say
from routetune.search.loop import SweepLoop
from routetune.search.progress import Reporter
from routetune.search.proposals import Proposer
from routetune.search.requests import RequestsStage, has_raw_samples
from routetune.search.screening import Screener
from routetune.search.trials import Trials
from routetune.search.winner import FinalsStage
from routetune.session.plan import Plan
from routetune.session.profiling import Profiler
from routetune.session.refining import Refiner
from routetune.session.session import Session
from routetune.storage.sweep_record import Limit, SweepRecord
from routetune.storage.trial_record import DEFAULT_TRIAL, Trial, by_route


@dataclass
class SweepRun:
    """One run of a sweep, whose budget began at `started`."""

    session: Session
    started: float
    listener: Listener

    def carry_on(self) -> None:
        """Run the sweep to its end, unless nothing is left to do."""
        session, before = self.session, self.session.record
        finals, is_settled = before.finals, self.is_settled(before)
        if not is_settled:
            finals = standing.kept(
                finals, session.ledger.trials(session.id), session.folder.engines
            )
        record = replace(
            before,
            touched=time.time(),
            settings=session.plan.settings,
            samples=session.workload.samples_read,
            reference_score=reference_score(session.workload),
            finals=finals,
        )
        session.ledger.save(record)
        if not is_settled:
            self._complete(self._loop())

    def is_settled(self, record: SweepRecord) -> bool:
        """Whether it is complete, its winner is still on disk, and its limits allow no more."""
        finals = record.finals
        if finals is None or finals.is_outdated:
            return False
        if finals.stopped_by is Limit.BUDGET or self.has_more_to_try(record):
            return False
        needed = {each.id for each in finals.finalists} & {DEFAULT_TRIAL, finals.winner}
        trials = (trial for trial in self.session.ledger.trials(record.id) if trial.id in needed)
        return all(self.session.folder.engines.are_intact(t.stored_engines) for t in trials)

    def has_more_to_try(self, record: SweepRecord) -> bool:
        """Whether --max-trials stopped a complete sweep, and now allows more."""
        assert record.finals is not None
        most = self.session.plan.settings.max_trials
        is_raised = most is None or most > (record.settings.max_trials or 0)
        return record.finals.stopped_by is Limit.MAX_TRIALS and is_raised

    def search(self) -> Search:
        return self.session.plan.search()

    def evaluator(self, say: Say) -> Evaluator:
        return self.session.evaluator(say)

    def budget(self, trials: Trials) -> Budget:
        plan, capacity = self.session.plan, self.session.capacity
        window, on_requests = plan.objective.final_window, has_raw_samples(self.session.workload)
        return Budget(
            trials,
            self.started,
            plan.settings.budget_s,
            plan.settings.max_trials,
            capacity.batch_size * self.session.executor.devices,
            FinalsCost(window, plan.model.size_bytes, capacity.jobs, on_requests),
            builds_in_turn=plan.times_kernels,
        )

    def trials(self) -> Trials:
        """Those in the ledger, which each change is then saved to."""
        session = self.session
        save = partial(session.ledger.save_trials, session.id)
        commit = self._save_under_finals if session.record.finals else save
        return Trials(session.ledger.trials(session.id), session.plan.criteria, commit)

    def _save_under_finals(self, changed: Sequence[Trial]) -> None:
        """Earlier finals name trials, so both are committed together."""
        record = self.session.record
        finals = record.finals and standing.after(record.finals, changed)
        self.session.ledger.save(replace(record, finals=finals), changed)

    def _loop(self) -> SweepLoop:
        session, trials = self.session, self.trials()
        sweep, plan, folder, ledger = session.id, session.plan, session.folder, session.ledger
        settings, budget = plan.settings, self.budget(trials)
        counts = plan.planned_trials(), plan.fewest_trials
        add_notes = partial(ledger.add_notes, sweep)
        reporter = Reporter(
            sweep, trials, budget, *counts, self.listener, session.log_of, add_notes
        )
        say, note = reporter.say, reporter.note
        aims = plan.criteria, plan.objective, settings.max_memory_bytes
        refiner = Refiner(Profiler(session, say))
        last = partial(refiner.last_routes, trials, budget, note) if plan.refines else list
        kept = session.builder.built, plan.model.size_bytes, settings.keep_engines
        rounds = partial(session.rounds, say=say, ends_in=reporter.ends_in)
        requests = RequestsStage(session.device, plan.objective, budget.allows, note)
        return SweepLoop(
            Proposer(self.search(), trials, [each.route for each in plan.warm_starts], last),
            trials,
            budget,
            self.evaluator(say),
            Screener(session.device, *aims, settings.seed, say, note),
            FinalsStage(trials, folder.engines, rounds, budget.allows, note, requests),
            retention.Retention(sweep, folder, ledger, *kept),
            reporter,
        )

    def _complete(self, loop: SweepLoop) -> None:
        """Run the loop, and store its result with all that the winner needs."""
        session, finals = self.session, loop.run()
        trials = list(loop.trials)
        if finals.winner is not None:
            winner = loop.trials[finals.winner]
            session.rewriter.store(winner)
            finals = loop.finals.requests.size_batches(finals, {each.id: each for each in trials})
            if session.plan.times_kernels:
                costs = {route: each.cost for route, each in by_route(trials).items() if each.cost}
                finals = replace(finals, build_variance=weigh(winner.route, costs))
        finals = replace(finals, kept_files=retention.files_to_keep(trials, finals))
        if finals.stopped_by is None:
            loop.reporter.note(_routes_left_out(session.plan, loop.trials))
        session.ledger.drop_unfinished(session.id)
        session.ledger.save(replace(session.record, finals=finals))
        loop.retention.finish(trials, finals)


def _routes_left_out(plan: Plan, trials: Trials) -> list[str]:
    """A note, if a search that lists every route was spared some."""
    if plan.settings.routes is not None or plan.listed is not None or plan.strategy != "full":
        return []
    if not (untried := trials.untried(plan.space)):
        return []
    return [f"{len(untried)} routes were left out, since their precision had failed in others."]
