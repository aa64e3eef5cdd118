"""Makes the plan of a new sweep."""

from dataclasses import replace

from routetune.configs.encoding import digest
from routetune.configs.errors import ConfigError
from routetune.configs.settings import Settings
from routetune.evaluators.backends.base import Backend, Machine
from routetune.evaluators.backends.catalog import catalog, default_routes
from routetune.evaluators.gate.criteria import Criteria
from routetune.evaluators.gate.thresholds import require_plausible
from routetune.evaluators.model.specs import ModelInfo
from routetune.routes import expression, strategies
from routetune.routes.errors import RouteError
from routetune.routes.fixed import with_fixed
from routetune.session.identity import identity_of
from routetune.session.plan import Plan, plan_class
from routetune.session.survey import survey
from routetune.workers.executor import Executor


def new_criteria(settings: Settings, model: ModelInfo) -> Criteria:
    """The gate for a new sweep. A stored one keeps its own, even if it would be refused here."""
    criteria = Criteria.of(settings, model)
    require_plausible(criteria)
    return criteria


def make_plan(
    settings: Settings,
    executor: Executor,
    *,
    must_run: bool = True,
    known: dict[Backend, Machine] | None = None,
    after: Backend | None = None,
    criteria: Criteria | None = None,
) -> Plan:
    """Read the model, choose a back end, and check the whole request. Nothing is written.

    `criteria` is an earlier sweep's gate, to keep. The other keywords are those of `survey`.
    """
    if settings.model is None:
        raise ConfigError("No model is given. Name an ONNX file, as in `tune sweep model.onnx`.")
    expression.check_limits(settings.routes or "")
    found = survey(settings, executor, must_run=must_run, known=known, after=after)
    assert found.model is not None
    identity = identity_of(settings, found.machine, found.model)
    # A task reads the processor, so answers that were stored under another do not serve.
    processor = [settings.processor_folder.name] if settings.processor_folder else []
    # The reference's score is stored with that of a constant answer, which an older folder lacks.
    scored = ["with a constant"] if settings.score else []
    plan = plan_class(found.model)(
        settings,
        found.backend,
        found.machine,
        found.model,
        criteria or new_criteria(settings, found.model),
        identity,
        digest(identity, found.model.profiles, *processor, *scored)[:16],
        settings.routes or "all that suits each part",
        choice_of_backend=found.why,
    )
    return replace(plan, listed=()) if found.model.parts else _with_routes(plan)


def _with_routes(plan: Plan) -> Plan:
    """Check the user's routes against the knobs on offer, or choose all that suit."""
    settings = plan.settings
    offered = with_fixed(catalog(plan.backend, plan.machine, plan.model), settings.fixed)
    routes = settings.routes
    if routes is None:
        routes = default_routes(offered, settings.objective)
    space = expression.parse(routes, offered)
    strategies.resolve(settings.search, space)  # It refuses a search that could never end.
    if settings.objective != "throughput" and any(knob.name == "batch" for knob in space.knobs):
        raise RouteError("`batch` changes the work in a call. Add --objective throughput.")
    written = tuple(space.values("precision", written_out=True))
    return replace(plan, routes=routes, written_precisions=written)
