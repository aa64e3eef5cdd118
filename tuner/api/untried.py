"""What a search had yet to try when a limit stopped it."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import islice
from typing import Any

from routetune.routes.errors import RouteError
from routetune.routes.space import Space
from routetune.storage.sweep_record import SweepRecord
from routetune.storage.trial_record import Trial

_MOST_VALUES = 20


def untried_document(sweep: SweepRecord, trials: Sequence[Trial]) -> dict[str, Any] | None:
    """How many routes are left, where that is known, and knob values that no trial had."""
    if sweep.plan is None or sweep.finals is None or sweep.finals.stopped_by is None:
        return None
    if sweep.has_parts:  # Each part's own sweep says what it has left.
        return None
    from routetune.session.records import recorded_plan  # Reading a sweep needs it only here.

    tried = {trial.route for trial in trials if trial.state.is_finished}
    seen = {change for route in tried for change in route.items()}
    try:
        plan = recorded_plan(sweep)
        if plan.listed is None:
            unlimited = replace(plan.settings, max_trials=None)
            planned = replace(plan, settings=unlimited).planned_trials()
            changes = _changes(plan.space)
        else:
            planned = len(tried | set(plan.listed))
            changes = (change for route in plan.listed for change in route.items())
    except RouteError:  # One of its knobs is no longer on offer.
        return None
    values: dict[str, list[str]] = {}
    for knob, value in changes:
        if (knob, value) not in seen:
            seen.add((knob, value))
            values.setdefault(knob, []).append(value)
    return {
        "routes": max(1, planned - len(tried)) if planned else None,
        "values": {knob: each[:_MOST_VALUES] for knob, each in values.items()},
    }


def _changes(space: Space) -> Iterator[tuple[str, str]]:
    """The values that differ from the default. Of a long range, only the first thousand."""
    for product in space.products:
        for axis in product.axes:
            values = (value for value in islice(axis, 1000) if value != axis.knob.default)
            yield from ((axis.knob.name, value) for value in values)
