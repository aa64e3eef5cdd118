"""What a sweep would do, and what this machine can do, without building anything."""

import itertools
from dataclasses import asdict
from typing import Any

from routetune.configs.errors import ConfigError
from routetune.configs.settings import Settings
from routetune.evaluators import backends
from routetune.evaluators.backends.base import Backend, Machine
from routetune.evaluators.backends.catalog import catalog
from routetune.evaluators.backends.ort.backend import wheel_clash
from routetune.routes import expression, strategies
from routetune.routes.errors import RouteError
from routetune.routes.space import MOST_LISTED_ROUTES
from routetune.routes.strategies.classic import fast_routes
from routetune.search.setup import Setup
from routetune.verbs import hub
from routetune.verbs.results import SCHEMA
from routetune.verbs.surveying import SURVEY_WORKERS, as_machines, run_all, survey
from routetune.workers import jobs
from routetune.workers.pool import LocalPool
from routetune.workers.tasks import Executor

_LISTED_WHEN_ADAPTIVE = 1000


def set_up(
    settings: Settings,
    executor: Executor,
    *,
    must_run: bool = True,
    known: dict[Backend, Machine] | None = None,
) -> tuple[Setup, str]:
    """Check the whole request. Return it, with why its back end was chosen."""
    settings = hub.fetched(settings)
    if settings.model is None:
        raise ConfigError("No model is given. Name an ONNX file, as in `tune sweep model.onnx`.")
    expression.check_limits(settings.routes or "")
    found = survey(settings, executor, must_run=must_run, known=known)
    assert found.info is not None
    setup = Setup(settings, found.backend, found.machine, found.info)
    strategies.resolve(settings.search, setup.space)
    if settings.objective != "throughput" and any(k.name == "batch" for k in setup.space.knobs):
        raise RouteError("`batch` changes the work in a call. Add --objective throughput.")
    _ = setup.criteria  # It checks the names of outputs.
    return setup, found.why


def dry_run(settings: Settings) -> dict[str, Any]:
    with LocalPool(SURVEY_WORKERS) as pool:
        setup, why = set_up(settings, pool, must_run=False)
    space, search = setup.space, strategies.resolve(settings.search, setup.space)
    is_planned = search in ("full", "fast")
    most = MOST_LISTED_ROUTES if is_planned else _LISTED_WHEN_ADAPTIVE
    routes = list(itertools.islice(fast_routes(space) if search == "fast" else space, most + 1))
    count = len(routes) if search == "fast" else space.count
    if len(routes) > most:
        count = strategies.planned_count(search, space) or count
    return {
        "count": count,
        "routes": [space.spell_out(route) for route in routes[:most]],
        "search": search,
        "adaptive": not is_planned,
        "expression": setup.routes,
        "backend": setup.backend.name,
        "notes": [why, *setup.info.notes],
    }


def knobs(settings: Settings) -> dict[str, Any]:
    with LocalPool(SURVEY_WORKERS) as pool:
        found = survey(hub.fetched(settings), pool, must_run=False)
    offered = catalog(found.backend, found.machine, found.info)
    return {
        "schema": SCHEMA,
        "backend": found.backend.name,
        "device": found.backend.device,
        "knobs": [
            {
                "name": knob.name,
                "stage": str(knob.stage),
                "default": knob.default,
                "values": list(knob.values),
                "on_request": list(knob.on_request),
                "integers": knob.integers and [knob.integers[0], knob.integers[-1]],
                "help": knob.help,
            }
            for knob in offered.knobs.values()
        ],
        "groups": dict(offered.groups),
    }


def doctor() -> dict[str, Any]:
    options = backends.candidates()
    with LocalPool(SURVEY_WORKERS) as pool:
        machines = as_machines(options, run_all(pool, list(map(jobs.Probe, options)), Settings()))
    shown = ("backend", "device", "version", "hardware", "driver", "problem")
    rows = [{key: asdict(machine)[key] for key in shown} for machine in machines]
    return {
        "schema": SCHEMA,
        "backends": rows,
        "auto": next((row for row in rows if not row["problem"]), None),
        "warnings": list(filter(None, [wheel_clash()])),
    }
