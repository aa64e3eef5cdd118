"""The routes that won before, for the same graph or a similar one. A search tries them first."""

from collections.abc import Iterator
from dataclasses import replace

from routetune.evaluators import passes
from routetune.evaluators.model.specs import ModelInfo
from routetune.routes.route import Route
from routetune.session.plan import Plan
from routetune.storage.ledger import Ledger
from routetune.storage.sweep_record import WarmStart

# With the default route, this makes three builds.
_MOST = 2
# The share of their rewrites that two graphs must have in common to be called similar.
_LEAST_LIKENESS = 0.5
_SAME_GRAPH = 2.0


def with_warm_starts(plan: Plan, ledger: Ledger) -> Plan:
    """The plan of a new sweep, with what to try first. Other strategies keep their own order."""
    if plan.listed is not None or plan.settings.search != "auto":
        return plan
    found: dict[Route, WarmStart] = {}
    for warm_start in _winners(plan, ledger):
        found.setdefault(warm_start.route, warm_start)
        if len(found) == _MOST:
            break
    return replace(plan, warm_starts=tuple(found.values()))


def _winners(plan: Plan, ledger: Ledger) -> Iterator[WarmStart]:
    """Those on this back end and kind of device: the most alike first, and then the latest."""
    alike = []
    for sweep in ledger.sweeps():
        machine = sweep.machine
        is_comparable = machine.backend == plan.machine.backend and (
            (machine.device == "cpu") == (plan.machine.device == "cpu")
        )
        if is_comparable and sweep.plan and sweep.finals and sweep.finals.winner:
            alike.append((_likeness(sweep.plan.model, plan.model), sweep.id, sweep.finals.winner))
    for likeness, sweep_id, winner_id in sorted(alike, key=lambda entry: -entry[0]):
        if likeness < _LEAST_LIKENESS:
            return
        winner = next(trial for trial in ledger.trials(sweep_id) if trial.id == winner_id)
        if route := _within(plan, winner.route):
            yield WarmStart(sweep_id, route, winner.repair if likeness == _SAME_GRAPH else None)


def _likeness(one: ModelInfo, other: ModelInfo) -> float:
    """New weights change none of what is compared here. Most models have some kernel's pattern."""
    ours, theirs = (each.rewrites.keys() - passes.kernels().keys() for each in (one, other))
    tensors = (one.inputs, one.outputs) == (other.inputs, other.outputs)
    if tensors and one.size_bytes == other.size_bytes and ours == theirs:
        return _SAME_GRAPH
    return len(ours & theirs) / len(ours | theirs) if ours | theirs else 0.0


def _within(plan: Plan, route: Route) -> Route | None:
    """The part of a route that is on offer here, if the user's routes allow it."""
    knobs = plan.catalog.knobs
    offered = plan.catalog.route(
        (name, value)
        for name, value in route.items()
        if name in knobs and knobs[name].accept(value)
    )
    if plan.settings.routes is not None:
        return offered if offered in plan.space else None
    searched = {knob.name for knob in plan.space.knobs}
    return offered.without(*(name for name in offered if name not in searched))
