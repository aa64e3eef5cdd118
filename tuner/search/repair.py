"""Gives the precision repair real engines to judge by, and holds samples out from it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial

from routetune.evaluators.gate.accuracy import Accuracy
from routetune.evaluators.gate.criteria import Criteria
from routetune.evaluators.precision.repair import Keep, Repair, Suspect, repair
from routetune.evaluators.samples.workload import Part
from routetune.search.rewriting import Rewriter
from routetune.storage.states import TrialState
from routetune.storage.trial_record import TrialRecord
from routetune.workers.flows import Flow
from routetune.workers.tasks import TaskFailure
from routetune.workers.workers import Workers

# The least repair that passes sits just under the threshold, and new samples then go over it.
_SHARE_OF_THRESHOLD = 0.75
# If the held-out samples are the harder ones, the two parts change places.
_SPLITS = ((Part.TUNING, Part.HELD_OUT), (Part.HELD_OUT, Part.TUNING))


@dataclass(frozen=True)
class Repairer:
    """Finds the nodes that a trial must keep in the wider type."""

    workers: Workers
    rewriter: Rewriter
    criteria: Criteria
    accuracy_of: Callable[[TrialRecord, Part], Flow[Accuracy]]
    """Builds a candidate, and gates it on a part of the samples."""
    can_hold_out: Callable[[bool], bool]
    """Whether there are samples enough for two parts, given whether the engine is calibrated."""
    close_engines: Callable[[], None]
    width: int
    """How many candidates are built at once."""
    say: Callable[[str], None]

    def repair(
        self, trial: TrialRecord, earlier: Sequence[TrialRecord], deadline: float | None
    ) -> tuple[Repair, Accuracy | None]:
        """Return the repair of a trial's recipe, or raise TaskFailure.

        With it comes its accuracy on samples that it was not tuned on, if there are any.
        """
        assert trial.recipe is not None
        suspects = self.workers.complete(self.rewriter.suspects(trial.recipe, trial.id), deadline)
        hint = _hint(trial, earlier)
        if not self.can_hold_out(trial.recipe.is_8_bit):
            return self._tune(trial, suspects, hint, Part.ALL, deadline), None
        builds = 0
        for tuning, judging in _SPLITS:
            found = self._tune(trial, suspects, hint, tuning, deadline)
            builds += found.builds
            repaired = replace(trial, recipe=trial.recipe.keeping(found.keep))
            held_out = self.workers.complete(self.accuracy_of(repaired, judging), deadline)
            if self.criteria.passes(held_out):
                break
            hint = frozenset()  # It was tuned on the part that is about to judge.
        return replace(found, builds=builds), held_out

    def _tune(
        self,
        trial: TrialRecord,
        suspects: Sequence[Suspect],
        hint: Keep,
        part: Part,
        deadline: float | None,
    ) -> Repair:
        recipe = trial.recipe
        assert recipe is not None
        failures: list[TaskFailure] = []

        def evaluate(sets: Sequence[Keep], criteria: Criteria) -> list[bool]:
            kept = f"{len(sets[0])} of {len(suspects)} nodes"
            self.say(f"Repairing {trial.route}: trying {kept} kept wide")
            candidates = [replace(trial, recipe=recipe.keeping(keep)) for keep in sets]
            results = self.workers.gather([self.accuracy_of(c, part) for c in candidates], deadline)
            failures.extend(result for result in results if isinstance(result, TaskFailure))
            self.close_engines()
            return [isinstance(each, Accuracy) and criteria.passes(each) for each in results]

        # Where even the widest form has no margin to spare, the gate itself will do.
        for criteria in (_with_margin(self.criteria), self.criteria):
            judge = partial(evaluate, criteria=criteria)
            if found := repair(suspects, judge, width=self.width, hint=hint):
                return found
        if failures:
            raise failures[-1]
        raise TaskFailure(TrialState.INACCURATE, "it fails the gate even with every node kept wide")


def _with_margin(criteria: Criteria) -> Criteria:
    checks = (replace(c, threshold=_SHARE_OF_THRESHOLD * c.threshold) for c in criteria.checks)
    score = criteria.score.tightened() if criteria.score else None
    return replace(criteria, checks=tuple(checks), score=score)


def _hint(trial: TrialRecord, earlier: Sequence[TrialRecord]) -> Keep:
    """What the latest repair in the same precision kept."""
    for other in reversed(earlier):
        is_alike = other.route.get("precision") == trial.route["precision"]
        if is_alike and other.repair and other.repair.keep:
            return frozenset(other.repair.keep)
    return frozenset()
