"""The session of a model in parts: the usual loop and finals, over its parts' own engines."""

from collections.abc import Callable
from dataclasses import replace

from routetune.evaluators.passes.recipe import Recipe
from routetune.routes.route import Route
from routetune.routes.strategies.base import Search
from routetune.routes.strategies.combining import combinations
from routetune.search.budget import Budget
from routetune.search.listening import Listener
from routetune.search.proposals import Proposer
from routetune.search.trials import Trials
from routetune.session.assembling import PartSweeps
from routetune.session.session import Session
from routetune.storage.sweep_record import Limit, SweepRecord
from routetune.storage.trial_record import DEFAULT_TRIAL, Trial
from routetune.workers.flows import Flow


class WholeSession(Session):
    """Its parts' sweeps must have been carried on first."""

    def carry_on(self, started: float, listener: Listener) -> None:
        ledger = self._ledger
        record = ledger.sweep(self._sweep)
        self._parts = PartSweeps(record, ledger, self._folder.engines)
        if not all(map(self._parts.still_has, ledger.trials(record.id))):
            ledger.start_over(replace(record, finals=None))
        super().carry_on(started, listener)
        record = ledger.sweep(self._sweep)
        if record.finals and record.finals.stopped_by is None and (limit := self._limit_of_parts):
            ledger.save(replace(record, finals=replace(record.finals, stopped_by=limit)))

    @property
    def _limit_of_parts(self) -> Limit | None:
        limits = (own.finals.stopped_by for own in self._parts.records.values() if own.finals)
        return next(filter(None, limits), None)

    def _recipe_for(self) -> Callable[[Route], Recipe]:
        return lambda route: Recipe()

    def _build(self, trial: Trial) -> Flow[Trial]:
        return self._parts.assemble(trial)

    def _search(self) -> Search:
        return combinations(self._parts.candidates())

    def _limited(self, budget: Budget) -> Budget:
        """--max-trials is for the parts, whose work is lost unless their winners are tried."""
        return replace(budget, max_trials=None, least_trials=self._plan.fewest_trials())

    def _is_settled(self, record: SweepRecord) -> bool:
        finals = record.finals
        if finals is None or finals.stopped_by is Limit.BUDGET:
            return False
        trials = Trials(self._ledger.trials(record.id), self._plan.criteria, lambda changed: None)
        needed = [each.id for each in finals.finalists if each.id in (DEFAULT_TRIAL, finals.winner)]
        return (
            finals.stopped_by is self._limit_of_parts
            and not Proposer(self._search(), trials).propose()
            and all(self._folder.engines.are_intact(trials[id].stored_engines) for id in needed)
        )
