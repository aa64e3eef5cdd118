"""Routes that give one engine. One trial holds the measurements, and the rest point to it."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import replace

from routetune.storage.records import Status, Trial

# These parts of a trial's detail tell how its own model was made.
_OF_THE_ROUTE = ("model_sha256", "refused_operators", "repair")


def as_twin(trial: Trial, original: Trial) -> Trial:
    reason = f"the same engine as trial {original.id}"
    return replace(trial, status=Status.DUPLICATE, duplicate_of=original.id, reason=reason)


def handed_to_simplest(trials: Iterable[Trial]) -> list[Trial]:
    """Give each eligible engine's measurements to its shortest route. Return what changes.

    A search often builds a long route before it learns that a part of it gives the same engine.
    """
    by_id, twins, changed = {trial.id: trial for trial in trials}, defaultdict(list), []
    for trial in by_id.values():
        if trial.duplicate_of is not None:
            twins[trial.duplicate_of].append(trial)
    for id, others in twins.items():
        original, simplest = by_id[id], min(others, key=lambda t: (len(t.route), t.id))
        if original.status == Status.ELIGIBLE and len(simplest.route) < len(original.route):
            measured = {k: v for k, v in original.detail.items() if k not in _OF_THE_ROUTE}
            heir = replace(
                original,
                id=simplest.id,
                route=simplest.route,
                detail={**simplest.detail, **measured},
            )
            made = {k: v for k, v in original.detail.items() if k in _OF_THE_ROUTE}
            former = Trial(id, original.route, engine_sha256=original.engine_sha256, detail=made)
            changed += [heir, *(as_twin(t, heir) for t in (former, *others) if t is not simplest)]
    return changed
