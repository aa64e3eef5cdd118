"""Runs strategies against a recorded sweep, which stands in for the device."""

import math
from collections.abc import Sequence
from typing import Any

from routetune.routes import strategies
from routetune.routes.route import Route
from routetune.routes.strategies.base import Outcome
from routetune.routes.strategies.replay import replay as play
from routetune.search.history import outcome_of
from routetune.storage.folder import WorkFolder
from routetune.storage.records import by_route
from routetune.verbs.errors import NoWinnerError
from routetune.verbs.reading import WORKDIR, PathLike, SweepRef, id_of
from routetune.verbs.reopening import recorded_setup
from routetune.verbs.results import SCHEMA


def replay(
    sweep: SweepRef, searches: Sequence[str], *, seed: int = 0, workdir: PathLike = WORKDIR
) -> dict[str, Any]:
    """A route that the sweep never tried counts as a failed build, and is reported."""
    with WorkFolder.at(workdir).ledger() as ledger:
        record = ledger.sweep(id_of(sweep))
        trials = by_route(ledger.trials(record.id))
    recorded = {route: outcome_of(trial) for route, trial in trials.items()}
    best = min((outcome.rank for outcome in recorded.values()), default=math.inf)
    if best == math.inf:
        raise NoWinnerError(f"Sweep {record.id} has no eligible trial for a strategy to find.")
    setup, rows = recorded_setup(record), []
    for name in searches:
        search = strategies.start(name, setup.space, seed, repair=setup.settings.routes is None)
        tried = play(search, lambda route: recorded.get(route, Outcome()))
        found: Route = min(tried, key=lambda route: tried[route].rank)
        is_found = tried[found].eligible
        rows.append(
            {
                "search": name,
                "builds": len(tried),
                "builds_to_best": list(tried).index(found) + 1 if is_found else None,
                "route": dict(found) if is_found else None,
                "behind_best": tried[found].rank / best - 1 if is_found else None,
                "unrecorded": sum(route not in recorded for route in tried),
            }
        )
    return {"schema": SCHEMA, "sweep": record.id, "recorded": len(recorded), "searches": rows}
