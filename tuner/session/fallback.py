"""With `--backend auto`, a sweep whose back end could run no route goes on to the next."""

from collections.abc import Sequence
from dataclasses import replace

from routetune.evaluators import backends
from routetune.evaluators.errors import BackendError
from routetune.routes.errors import RouteError
from routetune.search.listening import Listener, Progress
from routetune.session.plan import Plan
from routetune.session.planning import make_plan
from routetune.session.records import new_record
from routetune.session.searching import SweepRun
from routetune.session.session import Session
from routetune.session.workload import prepare_sweep
from routetune.storage.trial_record import Trial


def run_with_fallback(session: Session, started: float, listener: Listener) -> None:
    """Carry a sweep on as its writer. On another back end it keeps its id, and starts afresh."""
    sweep, folder, ledger, executor = session.id, session.folder, session.ledger, session.executor
    passed_over = []
    while True:
        SweepRun(session, started, listener).carry_on()
        plan, record = session.plan, session.record
        if (record.finals and record.finals.winner is not None) or not _has_next_backend(plan):
            return
        cause = _shared_cause(ledger.trials(sweep))
        if cause is None:
            return
        passed_over.append(f"{plan.backend.name} could run no route ({cause})")
        try:
            plan = make_plan(plan.settings, executor, after=plan.backend)
        except (BackendError, RouteError) as error:
            ledger.add_notes(sweep, [f"The next back end cannot take over. {error}"])
            return
        now = f"{plan.backend.name} on {plan.machine.hardware}"
        note = f"{'; '.join(passed_over)}, so the sweep went on to {now}."
        listener(Progress("Computing the reference", sweep, note=note))
        notes, warnings = prepare_sweep(plan, folder, executor)
        afresh = new_record(plan, [note, *notes], warnings)
        ledger.start_over(replace(afresh, id=sweep, created=record.created))
        session = replace(session, plan=plan)


def _has_next_backend(plan: Plan) -> bool:
    settings = plan.settings
    if settings.backend != "auto" or plan.listed is not None:
        return False
    return plan.backend != backends.candidates("auto", settings.device, settings.plugins)[-1]


def _shared_cause(trials: Sequence[Trial]) -> str | None:
    """Why the default route failed, if no engine got as far as the gate's verdict."""
    default = trials[0]
    if default.failure is None or any(trial.accuracy for trial in trials):
        return None
    return default.failure.reason
