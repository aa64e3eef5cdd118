"""A plan as the ledger stores it, and a stored sweep as a plan again."""

import secrets
import time
from collections.abc import Sequence
from dataclasses import replace

from routetune.configs.errors import ConfigError
from routetune.evaluators import backends
from routetune.evaluators.backends.base import Machine
from routetune.routes.errors import RouteError
from routetune.session.identity import identity_of, require_unchanged
from routetune.session.plan import Plan, plan_class
from routetune.session.relocation import relocated
from routetune.storage.folder import WorkFolder
from routetune.storage.ledger import Ledger
from routetune.storage.sweep_record import Origin, OriginKind, StoredPlan, SweepRecord


def new_id() -> str:
    """An id for a new sweep."""
    return secrets.token_hex(4)


def new_record(
    plan: Plan, notes: Sequence[str], warnings: Sequence[str] = (), origin: Origin | None = None
) -> SweepRecord:
    """The record of a sweep that has yet to begin."""
    now = time.time()
    stored = StoredPlan(
        plan.identity,
        plan.model,
        plan.criteria,
        plan.workload_name,
        plan.listed,
        plan.written_precisions,
        plan.warm_starts,
    )
    return SweepRecord(
        new_id(),
        now,
        now,
        plan.settings,
        plan.machine,
        plan.routes,
        plan.strategy,
        stored,
        origin,
        tuple(dict.fromkeys(notes)),
        warnings=tuple(warnings),
    )


def require_one_file(record: SweepRecord) -> None:
    """Refuse the sweep of a model in parts, for a command that works on one engine."""
    if record.has_parts:
        own = [f"{part.sweep} ({part.name})" for part in record.parts if part.sweep]
        raise ConfigError(
            f"Sweep {record.id} is of a model in parts, and this works on one file. Name a part's "
            f"own sweep: {', '.join(own) or 'none has begun'}."
        )


def recorded_plan(record: SweepRecord) -> Plan:
    """The plan that a sweep began with. This reads none of the user's files."""
    stored, machine = record.plan, record.machine
    assert stored is not None, "an imported sweep has no plan"
    (backend,) = backends.candidates(machine.backend, machine.device, stored.model.plugins)
    return plan_class(stored.model)(
        record.settings,
        backend,
        machine,
        stored.model,
        stored.criteria,
        stored.identity,
        stored.workload,
        record.routes,
        stored.listed,
        stored.written_precisions,
        stored.warm_starts,
    )


def require_still_holds(sweep: str, plan: Plan, machine: Machine) -> None:
    """Refuse if the user's files, or this machine, are not those of a recorded plan."""
    require_unchanged(sweep, plan.identity, identity_of(plan.settings, machine, plan.model))


def same_request(plan: Plan, ledger: Ledger) -> SweepRecord | None:
    """The latest sweep that asked the same of the same files and machine."""
    for record in ledger.sweeps():
        if record.plan is None or record.plan.identity != plan.identity:
            continue
        if record.source(OriginKind.SELECT):  # A search under its gate could try other routes.
            continue
        if record.plan.written_precisions not in (None, plan.written_precisions):
            continue
        record = relocated(record, ledger.folder)
        try:
            if _as_asked(record, plan, ledger).request == plan.request:
                return record
        except RouteError:  # One of its knobs is no longer on offer.
            continue
    return None


def _as_asked(record: SweepRecord, plan: Plan, ledger: Ledger) -> Plan:
    """A sweep from before rows were checked may be finished, unless 8 bits may have mixed them."""
    old = recorded_plan(record)
    if record.finals or old.criteria.keeps_rows_apart == plan.criteria.keeps_rows_apart:
        return old
    passed = (trial for trial in ledger.trials(record.id) if trial.is_eligible)
    if any("8" in trial.route.get("precision", "") for trial in passed):
        return old
    return replace(old, criteria=replace(old.criteria, keeps_rows_apart=True))


def register(
    plan: Plan, notes: Sequence[str], warnings: Sequence[str], folder: WorkFolder, ledger: Ledger
) -> SweepRecord:
    """Put a new sweep in the ledger, unless another command has just asked for the same."""
    with folder.exclusive():
        record = same_request(plan, ledger)
        if record is None:
            record = new_record(plan, notes, warnings)
            ledger.save(record)
    return record


def continuing(record: SweepRecord, plan: Plan) -> Plan:
    """An earlier sweep's plan, under the limits of a new request for the same."""
    return replace(recorded_plan(record), settings=plan.settings, machine=plan.machine)
