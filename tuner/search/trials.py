"""The one owner of a sweep's trials: every change of state is made here.

Other parts only add what they learn to a trial's record. storage/states.py has the legal moves.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace

from routetune.evaluators.gate.criteria import Criteria
from routetune.routes.route import DEFAULT_ROUTE, Route
from routetune.search.duplicates import handed_to_shortest
from routetune.storage.states import Failure, TrialState, require_legal
from routetune.storage.trial_record import Trial

# A trial that was under way at this many kills may be their cause, and is tried by itself.
_ALONE_AFTER = 3
_GIVE_UP_AFTER = 6


def judged(trial: Trial, criteria: Criteria) -> Trial:
    """The trial in the state that follows from what is known of it."""
    if trial.duplicate_of is not None:
        reason = f"the same engine as trial {trial.duplicate_of}"
        return replace(trial, state=TrialState.DUPLICATE, reason=reason)
    if trial.failure:
        return replace(trial, state=trial.failure.state, reason=trial.failure.reason, cost=None)
    if trial.accuracy is None:  # It has only been repaired so far.
        return trial
    if refusal := criteria.reason(trial.accuracy):
        return replace(trial, state=TrialState.INACCURATE, reason=refusal)
    if trial.held_out and (refusal := criteria.reason(trial.held_out)):
        reason = f"on the samples held out from its repair, {refusal}"
        return replace(trial, state=TrialState.INACCURATE, reason=reason)
    if trial.is_unproven:
        reason = "it was calibrated on generated samples, which cannot show that it is right"
        return replace(trial, state=TrialState.INACCURATE, reason=reason)
    if trial.violation:
        return replace(trial, state=TrialState.FAILED, reason=trial.violation)
    return replace(trial, state=TrialState.ELIGIBLE, reason=None)


def fastest(trials: Iterable[Trial]) -> Trial | None:
    """The eligible trial with the lowest cost."""
    eligible = (trial for trial in trials if trial.is_eligible)
    return min(eligible, key=lambda trial: trial.cost or 0, default=None)


class Trials:
    """A sweep's trials in memory. Each change is committed, through `save`, before it is seen."""

    def __init__(
        self,
        stored: Iterable[Trial],
        criteria: Criteria,
        save: Callable[[Sequence[Trial]], None],
    ) -> None:
        self._by_id = {trial.id: trial for trial in stored}
        self._ids = {trial.route: trial.id for trial in self._by_id.values()}
        self._next_id = max(self._by_id, default=-1) + 1
        self._criteria = criteria
        self._commit = save
        self._batch_size = 0
        self._short_of_memory: set[int] = set()

    def __iter__(self) -> Iterator[Trial]:
        return iter(self._by_id.values())

    def __getitem__(self, id: int) -> Trial:
        return self._by_id[id]

    @property
    def finished_count(self) -> int:
        return sum(trial.state.is_finished for trial in self)

    @property
    def best(self) -> Trial | None:
        return fastest(self)

    @property
    def default(self) -> Trial | None:
        """The default route's trial, once it is finished."""
        return None if self.untried([DEFAULT_ROUTE]) else self[self._ids[DEFAULT_ROUTE]]

    def untried(self, routes: Iterable[Route]) -> list[Route]:
        """Those of the routes that have no finished trial, each once."""
        return [
            route
            for route in dict.fromkeys(routes)
            if route not in self._ids or not self[self._ids[route]].state.is_finished
        ]

    def measuring(self, route: Route) -> Trial:
        """The trial that holds the measurements of this route's engine."""
        trial = self[self._ids[route]]
        return trial if trial.duplicate_of is None else self[trial.duplicate_of]

    @contextmanager
    def running(self, routes: Sequence[Route]) -> Iterator[list[Trial]]:
        """Start trials of the routes, or only of one that must run alone.

        Those that are not finished by the end go back to wait, and the attempt is not counted.
        Only a kill, which gets no further, counts against a trial.
        """
        waiting = [self._trial_for(route) for route in routes]
        alone = [trial for trial in waiting if self._must_run_alone(trial)][:1]
        if alone:
            self._save(waiting)  # The others keep their numbers.
        batch = [self._started(trial) for trial in alone or waiting]
        self._save(batch)
        self._batch_size = len(batch)
        try:
            yield batch
        finally:
            unfinished = [self[t.id] for t in batch if self[t.id].state is TrialState.RUNNING]
            self._save(
                [replace(t, state=TrialState.WAITING, attempts=t.attempts - 1) for t in unfinished]
            )

    def record(self, measured: Sequence[Trial]) -> list[Trial]:
        """Commit what has been learned of these trials together. Return those that it finishes."""
        changed = []
        for trial in measured:
            if self._was_crowded_out(trial):
                self._short_of_memory.add(trial.id)
            else:
                changed.append(judged(trial, self._criteria))
        self._save(changed)
        return [trial for trial in changed if trial.state.is_finished]

    def reopen(self, trial: Trial) -> None:
        """Forget a trial's measurements, so that it is tried again."""
        self._save([trial.unmeasured()])

    def prefer_shortest_routes(self) -> None:
        """Let the shortest route to each eligible engine stand for it."""
        self.record(handed_to_shortest(self))

    def _trial_for(self, route: Route) -> Trial:
        if route not in self._ids:
            self._ids[route] = self._next_id
            self._by_id[self._next_id] = Trial(self._next_id, route)
            self._next_id += 1
        return self[self._ids[route]]

    def _must_run_alone(self, trial: Trial) -> bool:
        return trial.attempts >= _ALONE_AFTER or trial.id in self._short_of_memory

    def _was_crowded_out(self, trial: Trial) -> bool:
        """Whether it ran out of memory while others were being built and gated beside it."""
        if trial.failure is None or trial.accuracy is not None:
            return False
        return trial.failure.is_out_of_memory and self._batch_size > 1

    def _started(self, trial: Trial) -> Trial:
        failure = None
        if trial.attempts >= _GIVE_UP_AFTER:
            reason = f"the sweep was killed {trial.attempts} times while it was under way"
            failure = Failure(TrialState.CRASHED, reason)
        return replace(
            trial, state=TrialState.RUNNING, attempts=trial.attempts + 1, failure=failure
        )

    def _save(self, trials: Sequence[Trial]) -> None:
        for trial in trials:
            require_legal(self[trial.id].state, trial.state)
        if trials:
            self._commit(trials)
            self._by_id.update((trial.id, trial) for trial in trials)
