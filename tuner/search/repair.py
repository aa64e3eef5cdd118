"""Gives the precision repair real engines to judge by."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from routetune.evaluators.precision.repair import Keep, Repair, repair
from routetune.search.rewriting import Rewriter
from routetune.storage.states import TrialState
from routetune.storage.trial_record import TrialRecord
from routetune.workers.flows import Flow
from routetune.workers.tasks import TaskFailure
from routetune.workers.workers import Workers


@dataclass(frozen=True)
class Repairer:
    """Finds the nodes that a trial must keep in the wider type."""

    workers: Workers
    rewriter: Rewriter
    passes: Callable[[TrialRecord], Flow[bool]]
    """Builds and gates a candidate."""
    close_engines: Callable[[], None]
    width: int
    """How many candidates are built at once."""
    say: Callable[[str], None]

    def repair(
        self, trial: TrialRecord, earlier: Sequence[TrialRecord], deadline: float | None
    ) -> Repair:
        """Return the repair of a trial's recipe, or raise TaskFailure."""
        recipe = trial.recipe
        assert recipe is not None
        suspects = self.workers.complete(self.rewriter.suspects(recipe, trial.id), deadline)
        failures: list[TaskFailure] = []

        def evaluate(sets: Sequence[Keep]) -> list[bool]:
            kept = f"{len(sets[0])} of {len(suspects)} nodes"
            self.say(f"Repairing {trial.route}: trying {kept} kept wide")
            flows = [self.passes(replace(trial, recipe=recipe.keeping(keep))) for keep in sets]
            results = self.workers.gather(flows, deadline)
            failures.extend(result for result in results if isinstance(result, TaskFailure))
            self.close_engines()
            return [result is True for result in results]

        found = repair(suspects, evaluate, width=self.width, hint=_hint(trial, earlier))
        if found is not None:
            return found
        if failures:
            raise failures[-1]
        raise TaskFailure(TrialState.INACCURATE, "it fails the gate even with every node kept wide")


def _hint(trial: TrialRecord, earlier: Sequence[TrialRecord]) -> Keep:
    """What the latest repair in the same precision kept."""
    for other in reversed(earlier):
        is_alike = other.route.get("precision") == trial.route["precision"]
        if is_alike and other.repair and other.repair.keep:
            return frozenset(other.repair.keep)
    return frozenset()
