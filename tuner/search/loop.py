"""The sweep: ask the strategy for routes, build, gate and time them, then hold the finals."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from routetune.routes.route import Route
from routetune.search.budget import Budget
from routetune.search.evaluation import Evaluator
from routetune.search.progress import Reporter
from routetune.search.proposals import Proposer
from routetune.search.retention import Retention
from routetune.search.screening import Screener
from routetune.search.trials import Trials
from routetune.search.winner import FinalsStage
from routetune.storage.sweep_record import Finals
from routetune.storage.trial_record import Trial


@dataclass(frozen=True)
class SweepLoop:
    """One run of a sweep, from the trials that it has to its result."""

    strategy: Proposer
    trials: Trials
    budget: Budget
    evaluator: Evaluator
    screener: Screener
    finals: FinalsStage
    retention: Retention
    reporter: Reporter

    def run(self) -> Finals:
        """Try the routes that the strategy proposes, then hold the finals among the best."""
        stopped_by = None
        while routes := self.strategy.propose():
            if stopped_by := self.budget.spent():
                break
            self.reporter.expect(len(routes))
            self.reporter.forecast()
            self._try(routes[: self.budget.batch_size()], self.budget.search_deadline())
        self.reporter.end_search()
        return replace(self.finals.hold(self._try_again), stopped_by=stopped_by)

    def _try(self, routes: Sequence[Route], deadline: float | None) -> None:
        """Build and gate a batch side by side, then time its engines one at a time."""
        with self.trials.running(routes) as batch:
            gated = []
            for trial in self.evaluator.build_and_gate(batch, list(self.trials), deadline):
                if trial.accuracy is None:
                    self._record([trial])
                else:
                    gated.append(trial)
            self._record(self.screener.screen(gated, self.trials.best, deadline))
        self.evaluator.close_engines(but=self.trials.best)
        self.retention.make_room(list(self.trials))

    def _try_again(self, trial: Trial) -> None:
        """Build, gate and time afresh a finalist whose engine is gone."""
        self.trials.reopen(trial)
        self._try([trial.route], deadline=None)

    def _record(self, measured: Sequence[Trial]) -> None:
        self.reporter.announce(self.trials.record(measured))
