"""Turns a strategy's search into a series of routes that have yet to be tried."""

from routetune.routes.route import DEFAULT_ROUTE, Route
from routetune.routes.strategies.base import Outcome, Search
from routetune.search.trials import Trials
from routetune.storage.states import TrialState
from routetune.storage.trial_record import TrialRecord


def outcome_of(trial: TrialRecord) -> Outcome:
    """What a strategy is told of a finished trial."""
    is_inaccurate = trial.state is TrialState.INACCURATE
    failure = "the gate" if is_inaccurate else None
    if trial.failure:
        failure = trial.failure.reason
    # No repair would let an unproven route win.
    return Outcome(trial.cost, trial.is_eligible, is_inaccurate and not trial.is_unproven, failure)


class Proposer:
    """Runs a search against a sweep's trials. What is finished already is answered at once."""

    def __init__(self, search: Search, trials: Trials) -> None:
        self._search = search
        self._trials = trials
        self._asked = next(search, None)

    def propose(self) -> list[Route]:
        """The routes to try next, with the default route first. Empty once the search is done."""
        while True:
            untried = self._trials.untried([DEFAULT_ROUTE, *(self._asked or ())])
            if untried or self._asked is None:
                return untried
            outcomes = [outcome_of(self._trials.measuring(route)) for route in self._asked]
            try:
                self._asked = self._search.send(outcomes)
            except StopIteration:
                self._asked = None
