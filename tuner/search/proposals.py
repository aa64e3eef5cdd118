"""Turns a strategy's search into a series of routes that have yet to be tried."""

from collections.abc import Callable, Sequence

from routetune.routes.route import DEFAULT_ROUTE, Route
from routetune.routes.strategies.base import Outcome, Search, in_order
from routetune.search.trials import Trials
from routetune.storage.states import TrialState
from routetune.storage.trial_record import Trial


def outcome_of(trial: Trial) -> Outcome:
    """What a strategy is told of a finished trial."""
    is_inaccurate = trial.state is TrialState.INACCURATE
    failure = "the gate" if is_inaccurate else None
    if trial.failure:
        failure = trial.failure.reason
    return Outcome(
        trial.cost,
        trial.is_eligible,
        inaccurate=is_inaccurate and not trial.is_unproven,  # No repair would let that win.
        broke_in_running=trial.failure is not None and trial.engine_sha256 is not None,
        failure=failure,
        loss=trial.loss,
    )


class Proposer:
    """Runs a search against a sweep's trials. What is finished already is answered at once."""

    def __init__(
        self,
        search: Search,
        trials: Trials,
        first: Sequence[Route] = (),
        last: Callable[[], Sequence[Route]] = list,
    ) -> None:
        """`last` is called when the search is done, and gives routes that follow from it."""
        self._first = [DEFAULT_ROUTE, *first] if first else []
        self._search = _followed_by(search, last)
        self._trials = trials
        self._asked = next(self._search, None)

    def propose(self) -> list[Route]:
        """The routes to try next, with the default route first. Empty once the search is done."""
        if untried := self._trials.untried(self._first):
            return untried
        while True:
            untried = self._trials.untried([DEFAULT_ROUTE, *(self._asked or ())])
            if untried or self._asked is None:
                return untried
            outcomes = [outcome_of(self._trials.measuring(route)) for route in self._asked]
            try:
                self._asked = self._search.send(outcomes)
            except StopIteration:
                self._asked = None


def _followed_by(search: Search, last: Callable[[], Sequence[Route]]) -> Search:
    yield from search
    yield from in_order(last())
