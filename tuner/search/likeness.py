"""Finds the engine that has most of another's kernels, which take long to compile."""

from collections.abc import Sequence

from routetune.evaluators.passes.recipe import Recipe
from routetune.storage.trial_record import Trial


def most_alike(trial: Trial, others: Sequence[Trial]) -> Trial | None:
    """The one whose recipe is nearest: in precision, then in rewrites, then in its repair."""
    own = trial.recipe or Recipe()

    def distance(other: Trial) -> tuple[bool, int, int]:
        recipe = other.recipe or Recipe()
        rewrites = set(own.rewrites) ^ set(recipe.rewrites)
        kept = set(own.keep) ^ set(recipe.keep)
        barriers = set(own.barriers) ^ set(recipe.barriers)
        return own.precision != recipe.precision, len(rewrites), len(kept) + len(barriers)

    # An engine's cache also holds its lender's kernels, so of two as near the later has more.
    return min(reversed(others), key=distance, default=None)
