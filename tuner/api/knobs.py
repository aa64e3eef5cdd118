"""Lists the knobs on offer."""

from dataclasses import replace

from routetune.api.documents import SCHEMA, Document
from routetune.configs.settings import Settings
from routetune.evaluators.backends.base import Backend
from routetune.evaluators.backends.catalog import catalog
from routetune.evaluators.model.shapes import SizesNeededError
from routetune.routes.knobs import Catalog, Knob
from routetune.session.executors import SURVEY_WORKERS
from routetune.session.resolving import resolved_for_now
from routetune.session.survey import survey
from routetune.workers.pool import LocalPool


def on_offer(settings: Settings) -> tuple[Backend, Catalog]:
    """The back end that a sweep would take, and its knobs. A model adds its rewrites."""
    with resolved_for_now(settings) as resolved, LocalPool(SURVEY_WORKERS) as pool:
        try:
            found = survey(resolved, pool, must_run=False)
        except SizesNeededError as error:  # A list of knobs is no reason to ask for sizes.
            sized = replace(resolved, shapes=error.stand_ins, opt_shapes={})
            found = survey(sized, pool, must_run=False)
    return found.backend, catalog(found.backend, found.machine, found.model)


def knobs(settings: Settings) -> Document:
    """The document of `tune knobs --json`."""
    backend, offered = on_offer(settings)
    return {
        "schema": SCHEMA,
        "backend": backend.name,
        "device": backend.device,
        "knobs": [_knob(knob) for knob in offered.knobs.values()],
        "groups": dict(offered.groups),
    }


def _knob(knob: Knob) -> Document:
    return {
        "name": knob.name,
        "stage": str(knob.stage),
        "default": knob.default,
        "values": list(knob.values),
        "on_request": list(knob.on_request),
        "integers": [knob.integers[0], knob.integers[-1]] if knob.integers else None,
        "help": knob.help,
    }
