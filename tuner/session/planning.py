"""Makes the plan of a new sweep."""

from dataclasses import replace

from routetune.configs.encoding import digest
from routetune.configs.errors import ConfigError
from routetune.configs.settings import Settings
from routetune.evaluators import tasks
from routetune.evaluators.backends.base import Backend, Machine
from routetune.evaluators.backends.catalog import default_routes
from routetune.evaluators.gate.criteria import Criteria
from routetune.evaluators.gate.thresholds import require_plausible
from routetune.evaluators.model.specs import ModelInfo
from routetune.routes import expression, strategies
from routetune.routes.errors import RouteError
from routetune.session.identity import identity_of
from routetune.session.plan import Plan, plan_class
from routetune.session.survey import survey
from routetune.storage.sweep_record import Identity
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
    model = found.model
    if found.backend.compiles_each_shape:
        model = replace(model, ladder=tasks.of(model).ladder(model))
    settings = with_default_score(settings, model)
    identity = identity_of(settings, found.machine, model)
    plan = plan_class(model)(
        settings,
        found.backend,
        found.machine,
        model,
        criteria or new_criteria(settings, model),
        identity,
        _workload_name(settings, identity, model),
        settings.routes or "all that suits each part",
        choice_of_backend=found.why,
    )
    return replace(plan, listed=()) if model.parts else _with_routes(plan)


def with_default_score(settings: Settings, model: ModelInfo) -> Settings:
    """With the task's own score, if the choice is left to it and it has one."""
    if settings.score or not settings.score_is_default:
        return settings
    score = tasks.of(model).default_score
    return replace(settings, score=score, score_is_default=score is not None)


def without_score(plan: Plan, why: str) -> Plan:
    """The same plan under the default metric, for samples that the task's score cannot judge by."""
    cause = why.partition(". ")[0]
    note = (
        f"The outputs are held to the default metric, which refuses most 8-bit engines, because "
        f"{plan.settings.score} cannot judge by these samples. {cause}."
    )
    notes = (*plan.settings.notes, note)
    settings = replace(plan.settings, score=None, score_is_default=False, notes=notes)
    identity = replace(plan.identity, score="")
    return replace(
        plan,
        settings=settings,
        criteria=new_criteria(settings, plan.model),
        identity=identity,
        workload_name=_workload_name(settings, identity, plan.model),
    )


def _workload_name(settings: Settings, identity: Identity, model: ModelInfo) -> str:
    # A task reads the processor, so answers that were stored under another do not serve.
    processor = [settings.processor_folder.name] if settings.processor_folder else []
    task = [settings.task] if settings.task else []
    # The reference's score is stored with that of a constant answer, which an older folder lacks.
    scored = ["with a constant"] if settings.score else []
    return digest(identity, model.profiles, *processor, *task, *scored, *model.ladder)[:16]


def _with_routes(plan: Plan) -> Plan:
    """Check the user's routes against the knobs on offer, or choose all that suit."""
    settings = plan.settings
    offered = plan.offered()
    routes = settings.routes
    if routes is None:
        routes = default_routes(offered, settings.objective)
    space = expression.parse(routes, offered)
    strategies.resolve(settings.search, space)  # It refuses a search that could never end.
    if settings.objective != "throughput" and any(knob.name == "batch" for knob in space.knobs):
        raise RouteError("`batch` changes the work in a call. Add --objective throughput.")
    written = tuple(space.values("precision", written_out=True))
    return replace(plan, routes=routes, written_precisions=written)
