"""Gives the precision repair real engines to judge by, and holds samples out from it."""

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial

from routetune.evaluators.data.samples.workload import Split
from routetune.evaluators.gate.accuracy import Accuracy
from routetune.evaluators.gate.criteria import Criteria
from routetune.evaluators.passes.precision.repair import (
    Changes,
    Repair,
    Suspect,
    are_measured,
    changed,
    repair,
    widened,
)
from routetune.search.rewriting import Rewriter
from routetune.storage.states import TrialState
from routetune.storage.trial_record import Trial
from routetune.workers.executor import JobFailure
from routetune.workers.flows import Flow, Workers

# After this share of the time left, a repair that passes is made no smaller.
_SHARE_OF_BUDGET = 1 / 3
# If the held-out samples are the harder ones, the two parts change places.
_SPLITS = ((Split.TUNING, Split.HELD_OUT), (Split.HELD_OUT, Split.TUNING))
_MOST_WIDENINGS = 3


@dataclass(frozen=True)
class Repairer:
    """Finds the nodes that a trial must keep in the wider type, or put barriers after."""

    workers: Workers
    rewriter: Rewriter
    criteria: Criteria
    accuracy_of: Callable[[Trial, Split], Flow[Accuracy]]
    """Builds a candidate, and gates it on a part of the samples."""
    can_hold_out: Callable[[bool], bool]
    """Whether there are samples enough for two parts, given whether the engine is calibrated."""
    close_engines: Callable[[], None]
    width: int
    """How many candidates are built at once."""
    say: Callable[[str], None]

    def repair(
        self, trial: Trial, earlier: Sequence[Trial], deadline: float | None
    ) -> tuple[Repair, Accuracy | None]:
        """Return the repair of a trial's recipe, or raise JobFailure.

        With it comes its accuracy on samples that it was not tuned on, if there are any.
        """
        assert trial.recipe is not None
        suspects = self.workers.complete(self.rewriter.suspects(trial.recipe, trial.id), deadline)
        hint = _hint(trial, earlier)
        if not self.can_hold_out(trial.recipe.is_8_bit):
            return self._tune(trial, suspects, hint, Split.ALL, deadline), None
        if are_measured(suspects):
            found = self._tune(trial, suspects, hint, Split.TUNING, deadline)
            if found.changes or self._passes(trial, found, Split.HELD_OUT, deadline):
                return self._widen_until_it_holds(trial, suspects, found, deadline)
            # The fault is only in samples that the errors were not measured on.
            suspects = [replace(suspect, error=None) for suspect in suspects]
        builds = 0
        for tuning, judging in _SPLITS:
            found = self._tune(trial, suspects, hint, tuning, deadline)
            builds += found.builds
            held_out = self._judged(trial, found, judging, deadline)
            if self.criteria.passes(held_out):
                break
            hint = frozenset()  # It was tuned on the split that is about to judge.
        return replace(found, builds=builds), held_out

    def _widen_until_it_holds(
        self, trial: Trial, suspects: Sequence[Suspect], found: Repair, deadline: float | None
    ) -> tuple[Repair, Accuracy]:
        """The least repair that passes often does so by chance, as a second one would."""
        held_out = self._judged(trial, found, Split.HELD_OUT, deadline)
        for _ in range(_MOST_WIDENINGS):
            # The trial's own gate then finds the second answer known.
            if self.criteria.passes(held_out) and self._passes(trial, found, Split.ALL, deadline):
                break
            found = widened(suspects, found)
            held_out = self._judged(trial, found, Split.HELD_OUT, deadline)
        return found, held_out

    def _passes(self, trial: Trial, found: Repair, split: Split, deadline: float | None) -> bool:
        return self.criteria.passes(self._judged(trial, found, split, deadline))

    def _judged(
        self, trial: Trial, found: Repair, split: Split, deadline: float | None
    ) -> Accuracy:
        assert trial.recipe is not None
        repaired = replace(trial, recipe=changed(trial.recipe, found.changes))
        return self.workers.complete(self.accuracy_of(repaired, split), deadline)

    def _tune(
        self,
        trial: Trial,
        suspects: Sequence[Suspect],
        hint: Changes,
        split: Split,
        deadline: float | None,
    ) -> Repair:
        recipe = trial.recipe
        assert recipe is not None
        failures: list[JobFailure] = []

        def evaluate(sets: Sequence[Changes], criteria: Criteria) -> list[bool]:
            self.say(f"Repairing {trial.route}: trying {len(sets[0])} of {len(suspects)} changes")
            candidates = [replace(trial, recipe=changed(recipe, each)) for each in sets]
            results = self.workers.gather(
                [self.accuracy_of(c, split) for c in candidates], deadline
            )
            failures.extend(result for result in results if isinstance(result, JobFailure))
            self.close_engines()
            return [isinstance(each, Accuracy) and criteria.passes(each) for each in results]

        stop_at = _end_of_share(deadline)

        def should_stop() -> bool:
            return stop_at is not None and time.monotonic() >= stop_at

        # Where even the widest form has no margin to spare, the gate itself will do.
        for criteria in (self.criteria.for_repair(), self.criteria):
            judge = partial(evaluate, criteria=criteria)
            found = repair(suspects, judge, width=self.width, hint=hint, should_stop=should_stop)
            if found is not None:
                return found
        if failures:
            raise failures[-1]
        raise JobFailure(TrialState.INACCURATE, "it fails the gate even with every node kept wide")


def _end_of_share(deadline: float | None) -> float | None:
    now = time.monotonic()
    return None if deadline is None else now + _SHARE_OF_BUDGET * (deadline - now)


def _hint(trial: Trial, earlier: Sequence[Trial]) -> Changes:
    """What the latest repair in the same precision changed."""
    for other in reversed(earlier):
        is_alike = other.route.get("precision") == trial.route["precision"]
        if is_alike and other.repair and other.repair.changes:
            return other.repair.changes
    return frozenset()
