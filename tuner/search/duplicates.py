"""Routes that give one engine. One trial holds the measurements, and the rest point to it."""

from collections import defaultdict
from collections.abc import Hashable, Iterable
from dataclasses import replace

from routetune.storage.trial_record import Trial
from routetune.workers.device_jobs import engine_key


def engine_of(trial: Trial) -> Hashable:
    """What two trials share if they are duplicates: the engine's bytes, and its run options."""
    assert trial.engine_sha256 is not None
    return engine_key(trial.engine_sha256, trial.run_options)


def originals(trials: Iterable[Trial]) -> dict[Hashable, int]:
    """For each engine, the finished trial that measured it."""
    return {
        engine_of(trial): trial.id
        for trial in trials
        if trial.engine_sha256 and trial.state.is_finished and trial.duplicate_of is None
    }


def split(trials: Iterable[Trial]) -> tuple[list[Trial], list[Trial]]:
    """Return the shortest route to each engine, and the others marked as its duplicates."""
    distinct: dict[Hashable, Trial] = {}
    duplicates = []
    for trial in sorted(trials, key=_shortest_first):
        original = distinct.setdefault(engine_of(trial), trial)
        if original is not trial:
            duplicates.append(replace(trial, duplicate_of=original.id))
    return list(distinct.values()), duplicates


def handed_to_shortest(trials: Iterable[Trial]) -> list[Trial]:
    """Give each eligible engine's measurements to its shortest route. Return what changes.

    A search often builds a long route before it learns that a part of it gives the same engine.
    """
    by_id = {trial.id: trial for trial in trials}
    duplicates_of = defaultdict(list)
    for trial in by_id.values():
        if trial.duplicate_of is not None:
            duplicates_of[trial.duplicate_of].append(trial)
    changed = []
    for id, duplicates in duplicates_of.items():
        original = by_id[id]
        shortest, *others = sorted(duplicates, key=_shortest_first)
        if original.is_eligible and len(shortest.route) < len(original.route):
            former = replace(original.unmeasured(), engine_sha256=original.engine_sha256)
            changed.append(with_measurements(shortest, original))
            changed += [replace(each, duplicate_of=shortest.id) for each in (former, *others)]
    return changed


def _shortest_first(trial: Trial) -> tuple[int, int]:
    return len(trial.route), trial.id


def with_measurements(trial: Trial, original: Trial) -> Trial:
    """A duplicate, with all that was measured of its original."""
    return replace(
        original,
        id=trial.id,
        route=trial.route,
        repair=trial.repair,
        held_out=trial.held_out,
        recipe=trial.recipe,
        model_sha256=trial.model_sha256,
    )
