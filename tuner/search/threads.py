"""Tells what a route gains at the default route's thread count from what its own count adds.

On a busy machine one thread beats several, which says nothing of the engine.
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

from routetune.configs.notes import Note
from routetune.search.interval import ByRound, speedup_among
from routetune.storage.sweep_record import ThreadGains
from routetune.storage.trial_record import DEFAULT_TRIAL, Trial, by_route

KNOB = "threads"
NOT_CHOSEN = Note.THREADS_LEFT_OUT.value


def twins(finalists: Sequence[Trial], trials: Iterable[Trial]) -> dict[int, Trial]:
    """For each finalist with a thread count, its engine at the default route's.

    That is the trial of its route without the count, if there is one. Any other cannot win.
    """
    default = next((trial for trial in finalists if trial.is_default), None)
    if default is None:
        return {}
    tried = {route: t for route, t in by_route(trials).items() if t.is_eligible or t.is_default}

    def twin(trial: Trial) -> Trial:
        plain = tried.get(trial.route.without(KNOB))
        is_same_engine = plain is not None and plain.engine_sha256 == trial.engine_sha256
        return plain if plain and is_same_engine else _stand_in(trial, default)

    return {trial.id: twin(trial) for trial in finalists if KNOB in trial.route}


def is_stand_in(trial: Trial) -> bool:
    """Whether `twins` made it. The ledger has no such trial."""
    return trial.id < 0


def gains(winner: int | None, twins: Mapping[int, Trial], costs: ByRound) -> ThreadGains | None:
    """None unless the winner had a twin in these rounds."""
    if winner is None or winner not in twins or (twin := twins[winner].id) not in costs:
        return None
    return ThreadGains(
        speedup_among(costs, DEFAULT_TRIAL, twin), speedup_among(costs, twin, winner)
    )


def only_adding_threads(trials: Sequence[Trial]) -> set[int]:
    """The trials with a thread count whose route is also eligible without it."""
    eligible = {trial.route for trial in trials if trial.is_eligible}
    return {t.id for t in trials if KNOB in t.route and t.route.without(KNOB) in eligible}


def _stand_in(trial: Trial, default: Trial) -> Trial:
    assert trial.recipe is not None
    options = {name: value for name, value in trial.run_options.items() if name != KNOB}
    options |= {name: value for name, value in default.run_options.items() if name == KNOB}
    return replace(trial, id=-trial.id, recipe=replace(trial.recipe, run_options=options))
