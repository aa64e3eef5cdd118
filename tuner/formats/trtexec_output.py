"""A sweep as the tuning cache that trtexec would have written."""

import json
import shlex
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from routetune.formats.trtexec_cache import Cache
from routetune.formats.trtexec_flags import CommandLine
from routetune.routes.route import DEFAULT_ROUTE, Route
from routetune.routes.strategies.base import Outcome, drive
from routetune.search.proposals import outcome_of
from routetune.session.plan import Plan
from routetune.storage.states import TrialState
from routetune.storage.trial_record import Trial, by_route


def in_search_order(plan: Plan, trials: Sequence[Trial]) -> dict[Route, Trial]:
    """The finished routes of the search, each with the trial that measured its engine."""
    finished = by_route(trials)
    ordered: dict[Route, Trial] = {}

    def answer(routes: list[Route]) -> list[Outcome] | None:
        ordered.update((route, finished[route]) for route in routes if route in finished)
        if any(route not in finished for route in routes):
            return None
        return [outcome_of(finished[route]) for route in routes]

    drive(plan.search(), answer)
    return ordered


def cache_of(
    sweep: str,
    plan: Plan,
    command: CommandLine,
    tried: Mapping[Route, Trial],
    earlier: Cache | None,
) -> Cache:
    """A row for each route that was tried, then those of an earlier cache for other routes."""
    rows = [_row(plan, route, trial) for route, trial in tried.items()]
    if earlier:
        ours = {frozenset(row["build_route"].split()) for row in rows}
        rows += [dict(r) for r in earlier.rows if frozenset(r["build_route"].split()) not in ours]
    numbered = [row | {"iter": number} for number, row in enumerate(rows)]
    return Cache(_header(sweep, plan, command), numbered)


def _header(sweep: str, plan: Plan, command: CommandLine) -> dict[str, Any]:
    settings = plan.settings
    gate = plan.criteria.to_json()
    argv = ["trtexec", *command.argv]
    files: dict[str, Any] = {"onnx": str(plan.model_path)}
    if engine := command.flags.get("saveEngine"):
        files["save_engine"] = str(Path(engine).absolute())
    for key, sources in (("inputs", settings.inputs), ("ref_outputs", settings.reference)):
        if sources and sources[0].files:
            files[key] = sources[0].files
    native = {k.name: k.default for k in plan.catalog.knobs.values() if k.name.startswith("-")}
    return {
        "tuner_version": json.loads(plan.machine.native_knobs or "{}").get("tuner_version", ""),
        "accuracy_algorithm": gate["metric"],
        "accuracy_parameter": {
            "atol": settings.atol,
            "rtol": settings.rtol,
            "epsilon": gate["threshold"],
        },
        "searching_algorithm": settings.search,
        "command_line": shlex.join(argv),
        "default_build_route": _written(native | plan.space.spell_out(DEFAULT_ROUTE)),
        "tuning_expr": plan.routes,
        "files": files,
        "argv": argv,
        "routetune": {"sweep": sweep, "folder": str(Path.cwd()), "backend": settings.backend},
    }


def _row(plan: Plan, route: Route, trial: Trial) -> dict[str, Any]:
    return {
        "build_route": _written(plan.space.spell_out(route)),
        "crash": trial.state not in (TrialState.ELIGIBLE, TrialState.INACCURATE),
        "error_message": trial.reason or "",
        "accuracy_loss": dict(trial.accuracy.losses) if trial.accuracy else {},
        "gpu_time": trial.speed.median_ms if trial.speed else None,
    }


def _written(values: Mapping[str, str]) -> str:
    return " ".join(f"{knob}={value}" for knob, value in values.items())
