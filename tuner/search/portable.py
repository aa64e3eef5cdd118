"""Some engines run only in a bundle. Other exports take the best route that runs by itself."""

from collections.abc import Iterable, Sequence

from routetune.evaluators import passes
from routetune.storage.sweep_record import Finals
from routetune.storage.trial_record import Trial


def bundle_only(trial: Trial) -> str | None:
    """Why its engine does not stand in for the model outside a bundle, if it does not."""
    if trial.recipe and trial.recipe.has_kernels:
        return "has kernels"
    return "updates its cache in place" if passes.changing_inputs(trial.route) else None


def fastest(trials: Iterable[Trial]) -> Trial | None:
    """Of the eligible trials that need no bundle, the one that screened best."""
    passed = (trial for trial in trials if trial.is_eligible and not bundle_only(trial))
    return min(passed, key=lambda trial: trial.cost or 0, default=None)


def best(trials: Sequence[Trial], finals: Finals) -> Trial | None:
    """The same, unless the finals have timed it and found another such route faster."""
    screened = fastest(trials)
    gains = {each.id: each.speedup for each in finals.finalists if each.speedup}
    if screened is None or screened.id not in gains:
        return screened
    timed = (t for t in trials if t.id in gains and t.is_eligible and not bundle_only(t))
    real = (trial for trial in timed if trial.is_default or gains[trial.id].is_real)
    return max(real, key=lambda trial: gains[trial.id].estimate, default=screened)
