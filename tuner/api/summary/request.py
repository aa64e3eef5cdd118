"""The question that a sweep answers, by topic."""

from collections.abc import Mapping
from typing import Any

from routetune.api.summary.accuracy import given
from routetune.api.summary.measured import Measured
from routetune.evaluators.errors import some
from routetune.evaluators.model.specs import Profile, show_shape

_INPUTS_NAMED = 6


def facts(measured: Measured) -> dict[str, str]:
    """Topics that do not apply are left out."""
    sweep, machine = measured.sweep, measured.sweep.machine
    profiles = sweep.plan.model.profiles if sweep.plan and not sweep.has_parts else ()
    by_topic = {
        "Gate": _rule(gate_document(measured)),
        "Samples": (given(sweep) or "given") if sweep.settings.inputs else "generated",
        "Timed at": "; ".join(map(_timed_at, profiles)),
        "Range": "; ".join(filter(None, map(_range, profiles))),
        "Objective": sweep.settings.objective,
        "Device": machine.hardware,
        "Runtime": f"{machine.backend} {machine.version}",
        "Driver": machine.driver,
        "Routes": f"{sweep.routes} (search: {sweep.search})",
    }
    return {topic: value for topic, value in by_topic.items() if value}


def gate_document(measured: Measured) -> dict[str, Any]:
    """The checks that applied, as the JSON shows them."""
    if (criteria := measured.sweep.criteria) is None:
        return {"metric": None, "threshold": None, "checks": []}
    return criteria.to_json(trial.accuracy for trial in measured.trials if trial.accuracy)


def _rule(gate: Mapping[str, Any]) -> str:
    rules = [f"{check['metric']} < {check['threshold']:g}" for check in gate["checks"]]
    if gate.get("min_score") is not None:
        rules.insert(0, f"{gate['score']} no worse than {gate['min_score']:g}")
    elif gate.get("score"):
        rules.insert(0, f"{gate['score']} within {100 * gate['max_drop']:g}% of the reference's")
    return ", ".join(dict.fromkeys(rules)) or ("exact" if gate["metric"] else "to come")


def _timed_at(profile: Profile) -> str:
    shapes = {name: show_shape(shape) for name, shape in profile.opt.items()}
    shapes |= {name: f"= {show_shape(at[1])}" for name, at in profile.values.items()}
    listed = some([f"{name} {shape}" for name, shape in shapes.items()], _INPUTS_NAMED)
    return f"{profile.name}: {listed}" if profile.name else listed


def _range(profile: Profile) -> str:
    bounds: dict[str, Any] = {name: (low, profile.max[name]) for name, low in profile.min.items()}
    bounds |= {name: (at[0], at[2]) for name, at in profile.values.items()}
    ranges = [f"{n} {show_shape(a)} to {show_shape(b)}" for n, (a, b) in bounds.items() if a != b]
    return some(ranges, _INPUTS_NAMED) if ranges else ""
