"""Tells what a route gains at the default route's thread count from what its own count adds.

On a busy machine one thread beats several, which says nothing of the engine.
"""

from collections.abc import Sequence
from dataclasses import replace

from routetune.search.finals import Costs
from routetune.search.interval import speedup
from routetune.storage.sweep_record import ThreadGains
from routetune.storage.trial_record import DEFAULT_TRIAL, Trial

KNOB = "threads"
NOT_CHOSEN = (
    "Routes that only add a thread count were kept out of the finals, since a busy CPU favours "
    "fewer threads. To tune for such a machine, sweep with --fixed threads=1."
)


def twins(finalists: Sequence[Trial]) -> list[Trial]:
    """For each finalist with a thread count, its engine at the default route's. They cannot win."""
    default = next((trial for trial in finalists if trial.is_default), None)
    if default is None:
        return []
    return [_twin(trial, default) for trial in finalists if KNOB in trial.route]


def is_twin(trial: Trial) -> bool:
    """Whether `twins` made it. The ledger has no such trial."""
    return trial.id < 0


def gains(winner: int | None, costs: Costs) -> ThreadGains | None:
    """None unless the winner had a twin in these rounds."""
    if not winner or -winner not in costs:
        return None
    twin = costs[-winner]
    return ThreadGains(speedup(costs[DEFAULT_TRIAL], twin), speedup(twin, costs[winner]))


def only_adding_threads(trials: Sequence[Trial]) -> set[int]:
    """The trials with a thread count whose route is also eligible without it."""
    eligible = {trial.route for trial in trials if trial.is_eligible}
    return {t.id for t in trials if KNOB in t.route and t.route.without(KNOB) in eligible}


def _twin(trial: Trial, default: Trial) -> Trial:
    assert trial.recipe is not None
    options = {name: value for name, value in trial.run_options.items() if name != KNOB}
    options |= {name: value for name, value in default.run_options.items() if name == KNOB}
    return replace(trial, id=-trial.id, recipe=replace(trial.recipe, run_options=options))
