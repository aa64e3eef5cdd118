"""Runs strategies against a recorded sweep, which stands in for the device."""

from collections.abc import Mapping, Sequence

from routetune.api.documents import SCHEMA, Document
from routetune.api.result import WORKDIR, SweepRef, find
from routetune.configs.errors import NoWinnerError
from routetune.configs.values import PathLike
from routetune.routes.route import Route
from routetune.routes.strategies import replay as replaying
from routetune.routes.strategies.base import Outcome, Search
from routetune.search.proposals import outcome_of
from routetune.session.records import recorded_plan, require_one_file
from routetune.storage.folder import WorkFolder
from routetune.storage.trial_record import by_route


def replay(
    sweep: SweepRef, searches: Sequence[str], *, seed: int = 0, workdir: PathLike = WORKDIR
) -> Document:
    """The document of `tune replay --json`. A route that was never tried counts as failed."""
    with WorkFolder.at(workdir).ledger() as ledger:
        record = find(ledger, sweep)
        trials = by_route(ledger.trials(record.id))
    recorded = {route: outcome_of(trial) for route, trial in trials.items()}
    if not any(outcome.eligible for outcome in recorded.values()):
        raise NoWinnerError(f"Sweep {record.id} has no eligible trial for a strategy to find.")
    require_one_file(record)
    plan = recorded_plan(record)
    rows = [{"search": name, **_row(plan.search(name, seed), recorded)} for name in searches]
    return {"schema": SCHEMA, "sweep": record.id, "recorded": len(recorded), "searches": rows}


def _row(search: Search, recorded: Mapping[Route, Outcome]) -> Document:
    tried = replaying.replay(search, lambda route: recorded.get(route, Outcome()))
    found = min(tried, key=lambda route: tried[route].rank)
    is_found = tried[found].eligible
    best = min(outcome.rank for outcome in recorded.values())
    return {
        "builds": len(tried),
        "builds_to_best": list(tried).index(found) + 1 if is_found else None,
        "route": dict(found) if is_found else None,
        "behind_best": tried[found].rank / best - 1 if is_found else None,
        "unrecorded": sum(route not in recorded for route in tried),
    }
