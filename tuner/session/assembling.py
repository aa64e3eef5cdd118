"""Makes the programs of a model in parts from the engines that its parts' sweeps kept."""

import math
from collections.abc import Sequence
from dataclasses import replace

from routetune.configs.encoding import digest
from routetune.routes.route import Route
from routetune.routes.strategies.combining import own_route
from routetune.search.retention import frontier
from routetune.session.relocation import relocated
from routetune.storage.engines import EngineStore
from routetune.storage.ledger import Ledger
from routetune.storage.states import TrialState
from routetune.storage.sweep_record import Finals, SweepRecord
from routetune.storage.trial_record import PartEngine, Trial, by_route
from routetune.workers.executor import JobFailure
from routetune.workers.flows import Flow


class PartSweeps:
    """The sweeps of a whole's parts, as the ledger has them. The slowest part comes first."""

    def __init__(self, record: SweepRecord, ledger: Ledger, store: EngineStore) -> None:
        self.records = {
            part.name: relocated(ledger.sweep(part.sweep), ledger.folder)
            for part in record.parts
            if part.sweep
        }
        self._trials = {name: ledger.trials(own.id) for name, own in self.records.items()}
        self._store = store

    def candidates(self) -> dict[str, list[Route]]:
        """The routes of each part that are worth trying in the whole."""
        return {
            name: [trial.route for trial in worth_trying(own.finals, self._trials[name])]
            for name, own in self.records.items()
        }

    def choice(self, route: Route) -> dict[str, Trial]:
        """The trial of each part that a route of the whole stands for, where it still has one."""
        found = {n: by_route(t).get(own_route(n, route)) for n, t in self._trials.items()}
        return {name: trial for name, trial in found.items() if trial}

    def still_has(self, trial: Trial) -> bool:
        """Whether the parts' engines are those that a trial of the whole was measured with."""
        return not trial.parts or trial.parts == self._engines(trial.route)

    def assemble(self, trial: Trial) -> Flow[Trial]:
        """Return the trial with its parts' engines. Unlike a build, this takes no job."""
        yield from ()
        for name, own in self.choice(trial.route).items():
            if not own.is_eligible:
                raise JobFailure(TrialState.FAILED, f"its {name} is {own.state}: {own.reason}")
            if not self._store.is_intact(own.engine_sha256):
                raise JobFailure(TrialState.FAILED, f"the engine of its {name} is gone")
        parts = self._engines(trial.route)
        return replace(trial, parts=parts, engine_sha256=digest(parts))

    def _engines(self, route: Route) -> dict[str, PartEngine]:
        engines = {}
        for name, own in self.choice(route).items():
            if own.engine_sha256:
                machine = self.records[name].machine
                engines[name] = PartEngine(
                    own.engine_sha256, own.run_options, machine.backend, machine.device
                )
        return engines


def worth_trying(finals: Finals | None, trials: Sequence[Trial]) -> list[Trial]:
    """A part's winner, then the ever more accurate engines that still beat its default.

    Where the default stands, its fastest finalist is taken: the finals of the whole decide.
    """
    winner = next((trial for trial in trials if finals and trial.id == finals.winner), None)
    if finals is None or winner is None:
        return []
    default = trials[0]
    if winner.is_default:
        final_ms = {each.id: each.speed.median_ms for each in finals.finalists}
        timed = (trial for trial in trials if trial.is_eligible and trial.id in final_ms)
        winner = min(timed, key=lambda trial: final_ms[trial.id], default=winner)
    limit = default.cost if default.is_eligible and default.cost else math.inf
    safer = (t for t in frontier(trials) if t.is_eligible and (t.loss or 0) < (winner.loss or 0))
    return [winner, *(trial for trial in safer if (trial.cost or 0) < limit)]
