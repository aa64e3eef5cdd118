"""A sweep as JSON. Each key is written out, so that none follows from how records are stored."""

from collections.abc import Mapping, Sequence
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from routetune.api.comparable import Comparable, comparable_figures
from routetune.api.contributions import beyond_variance, contributions
from routetune.api.steps import steps_beyond_variance, steps_to
from routetune.api.untried import untried_document
from routetune.evaluators import tasks
from routetune.evaluators.backends.results import Speedup
from routetune.evaluators.model.specs import Profile
from routetune.routes.build_variance import BuildVariance
from routetune.search.retention import frontier
from routetune.storage.sweep_record import SweepRecord, ThreadGains
from routetune.storage.trial_record import DEFAULT_TRIAL, Speed, Trial

SCHEMA = 1
Document = dict[str, Any]


def state_of(sweep: SweepRecord) -> str:
    """`complete` or `incomplete`."""
    return "incomplete" if sweep.finals is None else "complete"


def sweep_document(sweep: SweepRecord, trials: Sequence[Trial], logs: Path) -> Document:
    """What `sweep`, `resume` and `show` print with `--json`."""
    finals, plan, machine = sweep.finals, sweep.plan, sweep.machine
    profiles = plan.model.profiles if plan and not sweep.has_parts else ()
    winner = next((trial for trial in trials if finals and trial.id == finals.winner), None)
    comparable = comparable_figures(sweep, trials)
    variance = finals.build_variance if finals else None
    return {
        "schema": SCHEMA,
        "sweep": sweep.id,
        "created": datetime.fromtimestamp(sweep.created, UTC).isoformat("T", "seconds"),
        "state": state_of(sweep),
        "backend": machine.backend,
        "verdict": str(finals.verdict) if finals else None,
        "baseline": DEFAULT_TRIAL,
        "winner": winner.id if winner else None,
        "speedup": speedup_document(finals.speedup if finals else None),
        "thread_gains": _thread_gains(finals.thread_gains if finals else None),
        "was_busy": bool(finals and finals.was_busy),
        "model": sweep.model_label,
        "machine": {
            "device": machine.device,
            "hardware": machine.hardware,
            "driver": machine.driver,
            "version": machine.version,
        },
        "routes": sweep.routes,
        "search": sweep.search,
        "objective": sweep.settings.objective,
        "gate": _gate(sweep, trials),
        "inputs": "given" if sweep.settings.inputs else "generated",
        "samples": sweep.samples,
        "reference_score": sweep.reference_score,
        "shapes": _shapes(profiles[0]) if profiles else None,
        "profiles": [profile_document(profile) for profile in profiles],
        "stopped_by": str(finals.stopped_by) if finals and finals.stopped_by else None,
        "untried": untried_document(sweep, trials),
        "displaced": finals.displaced if finals else None,
        "rounds": finals.rounds if finals else 0,
        "earned": _earned(winner, trials, variance) if winner else [],
        "steps": _steps(winner, sweep, trials, comparable) if winner else [],
        "luck": _build_variance(variance) if variance else None,
        "frontier": [trial.id for trial in frontier(trials)],
        "notes": list(sweep.notes),
        "warnings": list(sweep.warnings),
        "parts": parts_document(sweep),
        "trials": [
            {
                **trial_document(trial, sweep),
                "comparable": comparable[trial.id].to_json() if trial.id in comparable else None,
                "log": f"{logs}/{trial.id}.log",
            }
            for trial in trials
        ],
    }


def trial_document(trial: Trial, sweep: SweepRecord) -> Document:
    """One of a sweep's `trials`. A finalist has its times from the finals."""
    finalist = sweep.finals.finalist(trial.id) if sweep.finals else None
    speed = sweep.as_timed_last(trial).speed
    document: Document = {
        "id": trial.id,
        "route": dict(trial.route),
        "status": trial.status,
        "reason": trial.reason,
        "loss": trial.loss,
        "losses": dict(trial.accuracy.losses) if trial.accuracy else {},
        "score": trial.score,
        "latency_ms": {"median": speed.median_ms, "p99": speed.p99_ms} if speed else None,
        "throughput_qps": speed.throughput_qps if speed else None,
        "cost": trial.cost,
        "engine_sha256": trial.engine_sha256,
        "duplicate_of": trial.duplicate_of,
        "finals": None,
        **_optional_keys(trial),
    }
    if finalist:
        document["finals"] = {
            "speedup": speedup_document(finalist.speedup),
            "end_to_end_ms": finalist.end_to_end_ms,
        }
    if sweep.criteria:
        document |= sweep.criteria.details(trial.accuracy)
        document.get("held_out", {}).update(sweep.criteria.details(trial.held_out))
    if speed and speed.profiles:
        document |= _by_profile(trial, speed, sweep)
    return document


def _optional_keys(trial: Trial) -> Document:
    """Those keys of a trial's JSON that are left out where they do not apply."""
    keys: Document = {}
    if trial.model_sha256:
        keys["model_sha256"] = trial.model_sha256
    if trial.recipe and trial.recipe.refused:
        keys["refused_operators"] = list(trial.recipe.refused)
    if trial.repair:
        keys["repair"] = {
            "nodes": list(trial.repair.keep),
            "barriers": list(trial.repair.barriers),
            "work_share": trial.repair.work_share,
            "builds": trial.repair.builds,
        }
    if trial.held_out:
        score = trial.held_out.score
        keys["held_out"] = {"loss": trial.held_out.loss, "score": score.value if score else None}
    if trial.calibrated_on_generated:
        keys["calibrated_on_generated"] = {"may_win": not trial.is_unproven}
    if trial.notes:
        keys["notes"] = list(trial.notes)
    if trial.memory_bytes is not None:
        keys["memory_bytes"] = trial.memory_bytes
    if trial.violation:
        keys["violation"] = trial.violation
    if trial.imported_row is not None:
        keys["imported"] = trial.imported_row
    return keys


def parts_document(sweep: SweepRecord) -> list[Document]:
    """Each part's own sweep, and its share of the time. A model in one file has none."""
    return [{"name": part.name, "sweep": part.sweep, "share": part.share} for part in sweep.parts]


def speedup_document(speedup: Speedup | None) -> Document | None:
    """A speed-up with its interval."""
    if speedup is None:
        return None
    return {"estimate": speedup.estimate, "low": speedup.low, "high": speedup.high}


def _thread_gains(gains: ThreadGains | None) -> Document | None:
    if gains is None:
        return None
    return {
        "at_default_threads": speedup_document(gains.at_default_threads),
        "from_threads": speedup_document(gains.from_threads),
    }


def profile_document(profile: Profile) -> Document:
    """A range of shapes, with its weight in the objective."""
    return {
        **_shapes(profile),
        "values": {name: [list(at) for at in bounds] for name, bounds in profile.values.items()},
        "name": profile.name,
        "weight": profile.weight,
        "bounded": profile.bounded,
    }


def _earned(
    winner: Trial, trials: Sequence[Trial], variance: BuildVariance | None
) -> list[Document]:
    return contributions(winner, trials) if variance is None else beyond_variance(winner, variance)


def _build_variance(variance: BuildVariance) -> Document:
    return {
        "spread": variance.spread if variance.is_measured else None,
        "builds": variance.builds,
        "credited": {each.knob: each.value for each in variance.credits},
    }


def _steps(
    winner: Trial,
    sweep: SweepRecord,
    trials: Sequence[Trial],
    comparable: Mapping[int, Comparable],
) -> list[Document]:
    if sweep.finals and sweep.finals.build_variance and sweep.finals.speedup:
        variance, speedup = sweep.finals.build_variance, sweep.finals.speedup.estimate
        return steps_beyond_variance(winner.route, variance, speedup)
    costs = {id: each.cost for id, each in comparable.items()}
    if sweep.finals and sweep.finals.speedup:  # The steps multiply to just that figure.
        costs[DEFAULT_TRIAL] = costs[winner.id] * sweep.finals.speedup.estimate
    return steps_to(winner, trials, costs)


def _gate(sweep: SweepRecord, trials: Sequence[Trial]) -> Document:
    if sweep.criteria is None:
        return {"metric": None, "threshold": None, "checks": []}
    return sweep.criteria.to_json(trial.accuracy for trial in trials if trial.accuracy)


def _shapes(profile: Profile) -> Document:
    bounds = {"min": profile.min, "opt": profile.opt, "max": profile.max}
    return {
        bound: {name: list(shape) for name, shape in shapes.items()}
        for bound, shapes in bounds.items()
    }


def _by_profile(trial: Trial, speed: Speed, sweep: SweepRecord) -> Document:
    """Each shape's figures, and the task's own."""
    assert sweep.plan is not None
    model = sweep.plan.model
    pairs = zip(model.profiles, speed.profiles, strict=True)
    document: Document = {"profiles": [{"name": p.name, **each.to_json()} for p, each in pairs]}
    batch = int(trial.route["batch"]) if "batch" in trial.route else None
    medians, rates = zip(*((p.median_ms, p.throughput_qps) for p in speed.profiles), strict=True)
    return document | tasks.of(model).figures(model, batch, medians, rates)
