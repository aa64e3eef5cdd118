"""A sweep as JSON. Each key is written out, so that none follows from how records are stored."""

from collections.abc import Sequence
from dataclasses import asdict
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import msgspec

from routetune.api.contributions import beyond_variance, contributions
from routetune.api.steps import steps_to
from routetune.api.summary.measured import Measured
from routetune.api.summary.model import Summary
from routetune.api.summary.request import gate_document
from routetune.api.summary.speed import task_figures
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


def sweep_document(
    measured: Measured, summary: Summary, untried: Document | None, logs: Path
) -> Document:
    """What `sweep`, `resume` and `show` print with `--json`."""
    sweep, trials, winner = measured.sweep, measured.trials, measured.winner
    finals, plan, machine = sweep.finals, sweep.plan, sweep.machine
    profiles = plan.model.profiles if plan and not sweep.has_parts else ()
    steps = steps_to(winner, trials, finals) if winner and finals else []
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
        "gate": gate_document(measured),
        "inputs": "given" if sweep.settings.inputs else "generated",
        "samples": sweep.samples,
        "reference_score": sweep.reference_score,
        "shapes": _shapes(profiles[0]) if profiles else None,
        "profiles": [profile_document(profile) for profile in profiles],
        "stopped_by": str(finals.stopped_by) if finals and finals.stopped_by else None,
        "untried": untried,
        "displaced": finals.displaced if finals else None,
        "rounds": finals.rounds if finals else 0,
        "earned": _earned(winner, trials, variance) if winner else [],
        "steps": list(map(asdict, steps)),
        "luck": _build_variance(variance) if variance else None,
        "frontier": [trial.id for trial in frontier(trials)],
        "notes": list(sweep.notes),
        "warnings": list(sweep.warnings),
        "parts": parts_document(sweep),
        "summary": msgspec.to_builtins(summary),
        "trials": [
            {
                **trial_document(trial, sweep),
                "comparable": _last_timing(measured, trial),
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
    if finalist and finalist.requests:
        document["requests"] = dict(finalist.requests)
    if finalist and finalist.request_speedup:
        document["finals"]["request_speedup"] = speedup_document(finalist.request_speedup)
    if sweep.criteria:
        document |= sweep.criteria.details(trial.accuracy)
        document.get("held_out", {}).update(sweep.criteria.details(trial.held_out))
    if speed and speed.profiles:
        document |= _by_profile(trial, speed, sweep)
    return document


def _last_timing(measured: Measured, trial: Trial) -> Document | None:
    """A trial's figures as they were measured, and in which stage."""
    finalist = measured.finalist(trial)
    if not (speed := finalist.speed if finalist else trial.cost and trial.speed):
        return None
    return {
        **speed.to_json(),
        "batch": measured.batch(trial),
        "cost": measured.cost(trial, speed),
        "timed_in": "finals" if finalist else "screening",
    }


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
    return {**document, **task_figures(sweep, trial, speed)}
