"""The search of a model in parts: the usual loop and finals, over its parts' own engines."""

from dataclasses import replace

from routetune.evaluators.passes.recipe import Recipe
from routetune.routes.strategies.base import Search
from routetune.routes.strategies.combining import combinations
from routetune.search.budget import Budget
from routetune.search.evaluation import Evaluator
from routetune.search.listening import Say
from routetune.search.proposals import Proposer
from routetune.search.trials import Trials
from routetune.session.assembling import PartSweeps
from routetune.session.searching import SweepRun
from routetune.storage.sweep_record import SweepRecord


class WholeRun(SweepRun):
    """Its parts' sweeps must have been carried on first."""

    def carry_on(self) -> None:
        session, ledger = self.session, self.session.ledger
        self._parts = PartSweeps(session.record, ledger, session.folder.engines)
        limits = (own.finals.stopped_by for own in self._parts.records.values() if own.finals)
        self._limit_of_parts = next(filter(None, limits), None)
        if not all(map(self._parts.still_has, self.trials())):
            ledger.start_over(replace(session.record, finals=None))
        super().carry_on()
        if (finals := session.record.finals) and finals.stopped_by is None:
            finals = replace(finals, stopped_by=self._limit_of_parts)
            ledger.save(replace(session.record, finals=finals))

    def has_more_to_try(self, record: SweepRecord) -> bool:
        """Whether its parts have gone further since."""
        assert record.finals is not None
        untried = Proposer(self.search(), self.trials()).propose()
        return bool(untried) or record.finals.stopped_by is not self._limit_of_parts

    def search(self) -> Search:
        return combinations(self._parts.candidates())

    def evaluator(self, say: Say) -> Evaluator:
        usual = super().evaluator(say)
        return replace(usual, recipe_for=lambda route: Recipe(), build=self._parts.assemble)

    def budget(self, trials: Trials) -> Budget:
        """--max-trials is for the parts, whose work is lost unless their winners are tried."""
        least = self.session.plan.fewest_trials()
        return replace(super().budget(trials), max_trials=None, least_trials=least)
