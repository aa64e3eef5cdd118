"""What a sweep would try, without building anything."""

import itertools
import tempfile
from collections.abc import Mapping, Sequence

from routetune.api.documents import Document
from routetune.configs.settings import Settings
from routetune.routes import strategies
from routetune.routes.space import MOST_LISTED_ROUTES
from routetune.session import parts
from routetune.session.executors import SURVEY_WORKERS
from routetune.session.plan import Plan
from routetune.session.planning import make_plan
from routetune.session.resolving import resolved
from routetune.session.workload import prepare_workload, workload_of
from routetune.storage.folder import WorkFolder
from routetune.workers.pool import LocalPool

_LISTED_WHEN_ADAPTIVE = 1000


def dry_run(settings: Settings) -> Document:
    """The document of `tune sweep --dry-run --json`."""
    with tempfile.TemporaryDirectory() as scratch, LocalPool(SURVEY_WORKERS) as pool:
        folder = WorkFolder.at(scratch)
        with resolved(settings, folder, lambda doing: None) as settings:
            plan = make_plan(settings, pool, must_run=False)
            if not plan.model.parts:
                return _listing(plan)
            prepare_workload(plan, folder, pool)
            workload = workload_of(plan, folder)
            own = {name: parts.part_settings(settings, workload, name) for name in plan.model.parts}
            listings = {name: _listing(make_plan(each, pool)) for name, each in own.items()}
    return _joined(listings, [plan.choice_of_backend, *settings.notes])


def _joined(listings: Mapping[str, Document], notes: Sequence[str]) -> Document:
    """The routes of each part in turn, under its name."""
    routes = ((name, route) for name, each in listings.items() for route in each["routes"])
    return {
        **next(iter(listings.values())),
        "count": sum(each["count"] for each in listings.values()),
        "routes": [{f"{name}.{k}": value for k, value in route.items()} for name, route in routes],
        "adaptive": any(each["adaptive"] for each in listings.values()),
        "expression": "; ".join(f"{name}: {each['expression']}" for name, each in listings.items()),
        "notes": list(notes),
    }


def _listing(plan: Plan) -> Document:
    space = plan.space
    schedule = strategies.named(plan.strategy).schedule
    if schedule is None:
        routes = list(itertools.islice(space, _LISTED_WHEN_ADAPTIVE))
        count = space.count
    else:
        routes = list(itertools.islice(schedule.routes(space), MOST_LISTED_ROUTES + 1))
        count = len(routes) if len(routes) <= MOST_LISTED_ROUTES else schedule.count(space)
    return {
        "count": count,
        "routes": [space.spell_out(route) for route in routes[:MOST_LISTED_ROUTES]],
        "search": plan.strategy,
        "adaptive": schedule is None,
        "expression": plan.routes,
        "backend": plan.backend.name,
        "notes": [
            plan.choice_of_backend,
            *plan.settings.notes,
            *plan.model.notes,
            *plan.notes_on_the_builder,
        ],
    }
