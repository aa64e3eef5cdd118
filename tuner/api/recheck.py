"""After an upgrade: does the old winner still win on this machine?"""

import time
from dataclasses import dataclass, replace

from routetune.api.documents import Document
from routetune.api.result import WORKDIR, SweepRef, SweepResult, find, read, winner_of
from routetune.configs.disk import StorageError
from routetune.configs.errors import NoWinnerError
from routetune.configs.values import PathLike
from routetune.evaluators.model.fingerprint import fingerprint
from routetune.routes.errors import RouteError
from routetune.routes.expression import parse_route
from routetune.routes.knobs import Catalog
from routetune.routes.route import Route
from routetune.search.listening import Listener, Progress, ignore
from routetune.session.executors import executor_for
from routetune.session.plan import Plan
from routetune.session.planning import make_plan
from routetune.session.records import new_record, recorded_plan, require_one_file
from routetune.session.searching import SweepRun
from routetune.session.session import Session
from routetune.session.workload import prepare_sweep
from routetune.storage.folder import WorkFolder
from routetune.storage.sweep_record import Origin, OriginKind, SweepRecord
from routetune.storage.trial_record import DEFAULT_TRIAL, Trial
from routetune.workers.executor import Executor

_ONLY_THE_DEFAULT = "precision=fp32"


@dataclass(frozen=True)
class Recheck:
    """An old sweep, and a new one of its winner and the default route."""

    before: SweepResult
    now: SweepResult

    @property
    def still_wins(self) -> bool:
        winner = self.now.winner
        return winner is not None and winner.route == self.before.require_winner().route

    def to_json(self) -> Document:
        before = self.before.to_json()
        return self.now.to_json() | {
            "still_wins": self.still_wins,
            "before": {
                "sweep": before["sweep"],
                "speedup": before["speedup"],
                "machine": before["machine"],
                "route": dict(self.before.require_winner().route),
            },
        }


def recheck(
    sweep: SweepRef = None, *, workdir: PathLike = WORKDIR, on_progress: Listener = ignore
) -> Recheck:
    """Build, gate and time the winner's stored recipe and the default afresh, as a new sweep."""
    started = time.monotonic()
    folder = WorkFolder.at(workdir)
    with folder.ledger() as ledger, folder.active():
        old = find(ledger, sweep)
        require_one_file(old)
        if any(each.id == old.source(OriginKind.RECHECK) for each in ledger.sweeps()):
            old = find(ledger, old.source(OriginKind.RECHECK))
        winner = winner_of(old, ledger.trials(old.id))
        on_progress(Progress("Reading the model"))
        with executor_for(old.settings) as executor:
            plan = _plan(old, winner.route, executor)
            route = _as_offered_now(winner, plan.catalog)
            plan = replace(plan, listed=(route,), written_precisions=None)
            on_progress(Progress("Computing the reference", note=plan.choice_of_backend))
            notes, warnings = prepare_sweep(plan, folder, executor)
            origin = Origin(OriginKind.RECHECK, old.id)
            record = new_record(plan, [plan.choice_of_backend, *notes], warnings, origin)
            trials = [Trial(DEFAULT_TRIAL, Route())]
            if route:
                trials.append(replace(winner.unmeasured(), id=1, route=route))
            with folder.writer(record.id):
                ledger.save(record, trials)
                session = Session(record.id, plan, folder, ledger, executor)
                SweepRun(session, started, on_progress).carry_on()
        if route and ledger.trials(record.id)[1].model_sha256 != winner.model_sha256:
            note = "The old winner's model was not stored, and rewriting now gives another."
            ledger.add_notes(record.id, [note])
        return Recheck(read(folder, ledger, old.id), read(folder, ledger, record.id))


def _plan(old: SweepRecord, route: Route, executor: Executor) -> Plan:
    """The old sweep's request and gate, on the machine as it is now."""
    before = recorded_plan(old)
    weights = [before.model_path.parent / name for name in before.model.weight_files]
    now = fingerprint([before.model_path]), fingerprint(weights)
    if now != (before.identity.model, before.identity.weight_files):
        raise StorageError(
            f"{before.model_path} has changed since sweep {old.id}. Sweep it afresh."
        )
    settings = replace(
        old.settings,
        routes=_ONLY_THE_DEFAULT,
        backend=before.backend.name,
        device=before.backend.device,
        search="full",
        budget_s=None,
        max_trials=None,
    )
    plan = make_plan(settings, executor, criteria=before.criteria)
    routes = str(route) if route else _ONLY_THE_DEFAULT
    return replace(plan, settings=replace(plan.settings, routes=routes), routes=routes)


def _as_offered_now(winner: Trial, catalog: Catalog) -> Route:
    """The winner's route, less the builder and run knobs whose value has become the default."""
    assert winner.recipe is not None
    options = {**winner.recipe.build_options, **winner.recipe.run_options}
    asked = Route((knob, value) for knob, value in winner.route.items() if knob in options)
    try:
        offered = parse_route(str(asked), catalog)
    except RouteError as error:
        raise NoWinnerError(f"The old winner's route cannot be built here. {error}") from None
    return winner.route.without(*(knob for knob in asked if knob not in offered))
