"""What a sweep would try, without building anything."""

import itertools

from routetune.api.documents import Document
from routetune.configs.settings import Settings
from routetune.routes import strategies
from routetune.routes.space import MOST_LISTED_ROUTES
from routetune.session.executors import SURVEY_WORKERS
from routetune.session.plan import make_plan
from routetune.session.resolving import resolved_for_now
from routetune.workers.pool import LocalPool

_LISTED_WHEN_ADAPTIVE = 1000


def dry_run(settings: Settings) -> Document:
    """The document of `tune sweep --dry-run --json`."""
    with resolved_for_now(settings) as resolved, LocalPool(SURVEY_WORKERS) as pool:
        plan = make_plan(resolved, pool, must_run=False)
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
