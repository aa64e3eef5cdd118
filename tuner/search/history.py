"""A sweep's trials, in memory and in the ledger at once."""

from collections.abc import Hashable, Iterable, Iterator

from routetune.routes.route import Route
from routetune.routes.strategies.base import Outcome
from routetune.search.rig import Rig
from routetune.storage.records import Status, Trial
from routetune.workers.device_jobs import engine_key


def outcome_of(trial: Trial) -> Outcome:
    return Outcome(trial.cost, trial.status == Status.ELIGIBLE, trial.status == Status.INACCURATE)


class History:
    def __init__(self, rig: Rig) -> None:
        self._rig = rig
        self._by_id = {trial.id: trial for trial in rig.ledger.trials(rig.sweep)}
        self._ids = {trial.route: trial.id for trial in self._by_id.values()}
        self._next_id = max(self._by_id, default=-1) + 1

    def __iter__(self) -> Iterator[Trial]:
        return iter(self._by_id.values())

    def __getitem__(self, id: int) -> Trial:
        return self._by_id[id]

    @property
    def finished(self) -> int:
        return sum(trial.status != Status.PENDING for trial in self)

    @property
    def best(self) -> Trial | None:
        eligible = (trial for trial in self if trial.status == Status.ELIGIBLE)
        return min(eligible, key=lambda trial: trial.cost or 0, default=None)

    def is_finished(self, route: Route) -> bool:
        return route in self._ids and self[self._ids[route]].status != Status.PENDING

    def trial_for(self, route: Route) -> Trial:
        """A new trial is numbered here, and reaches the ledger when it is saved."""
        if route not in self._ids:
            self._ids[route] = self._next_id
            self._by_id[self._next_id] = Trial(self._next_id, route)
            self._next_id += 1
        return self[self._ids[route]]

    def outcome(self, route: Route) -> Outcome:
        trial = self[self._ids[route]]
        return outcome_of(trial if trial.duplicate_of is None else self[trial.duplicate_of])

    def engines(self) -> dict[Hashable, Trial]:
        """The finished trial that stands for each engine with its run settings."""
        return {
            engine_key(trial.engine_sha256, self._rig.setup.run_options(trial.route)): trial
            for trial in self
            if trial.engine_sha256 and trial.status not in (Status.PENDING, Status.DUPLICATE)
        }

    def save(self, trials: Iterable[Trial]) -> None:
        trials = list(trials)
        self._rig.ledger.save_trials(self._rig.sweep, trials)
        self._by_id.update((trial.id, trial) for trial in trials)
