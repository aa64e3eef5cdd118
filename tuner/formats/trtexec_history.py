"""A trtexec tuning cache as a sweep: its settings, its record and its trials."""

import math
import time
from collections.abc import Sequence
from pathlib import Path

from routetune.configs.settings import Settings, make_settings
from routetune.evaluators.backends.base import Machine
from routetune.formats import trtexec_flags
from routetune.formats.trtexec_cache import Cache, tokens
from routetune.routes.route import Route
from routetune.session.records import new_id
from routetune.storage.states import TrialState
from routetune.storage.sweep_record import Origin, OriginKind, SweepRecord
from routetune.storage.trial_record import TrialRecord

# What decides the gate and the shapes. Other flags of the recorded run do not bind a new one.
_KEPT_FLAGS = (
    *("--loadInputs=", "--loadRefOutputs=", "--refPair=", "--accuracy", "--atol=", "--rtol="),
    *("--shapes=", "--minShapes=", "--optShapes=", "--maxShapes=", "--onnx="),
)
_UNKNOWN = "an unknown device"
_NOTE = "These times are trtexec's. A route can win only once `tune resume` has measured it."


def settings_of(cache: Cache) -> Settings:
    """The settings that would measure the cache's routes again."""
    kept = [word for word in cache.header.get("argv", ()) if word.startswith(_KEPT_FLAGS)]
    command = trtexec_flags.parse([*kept, f"--tuneBuildRoutes={cache.header['tuning_expr']}"])
    return make_settings(None, command.options | recorded_paths(cache))


def recorded_paths(cache: Cache) -> dict[str, object]:
    """The options that name files. The header has absolute paths, where the command may not."""
    files = cache.header.get("files", {})
    found: dict[str, object] = {"model": files["onnx"]} if "onnx" in files else {}
    if any("--refPair=" in word for word in cache.header.get("argv", ())):
        return found
    for ours, theirs in (("inputs", "inputs"), ("reference", "ref_outputs")):
        if isinstance(named := files.get(theirs), dict):
            found[ours] = ",".join(f"'{name}':{file}" for name, file in named.items())
    return found


def record_of(cache: Cache, path: Path, settings: Settings) -> SweepRecord:
    """The record of the sweep that the cache at this path stands for."""
    version = str(cache.header.get("tuner_version", ""))
    now = time.time()
    return SweepRecord(
        new_id(),
        now,
        now,
        settings,
        Machine("trtexec", _UNKNOWN, version=version, hardware=_UNKNOWN, driver=_UNKNOWN),
        routes=cache.header["tuning_expr"],
        search=str(cache.header.get("searching_algorithm")),
        origin=Origin(OriginKind.IMPORT, str(path)),
        notes=(_NOTE,),
    )


def trials_of(cache: Cache) -> list[TrialRecord]:
    """A trial for each route. Where a route has several rows, the last counts."""
    defaults = tokens(cache.header.get("default_build_route", ""))
    rows = {}
    for row in cache.rows:
        values = tokens(row["build_route"]).items()
        rows[Route((knob, value) for knob, value in values if defaults.get(knob) != value)] = row
    trials = []
    for id, (route, row) in enumerate(rows.items(), 1):
        time_ms, problem = row.get("gpu_time"), row.get("error_message")
        result = f"{time_ms:.4g} ms" if time_ms and not row.get("crash") else "a crash"
        reason = (
            f"trtexec recorded {result} ({problem})" if problem else f"trtexec recorded {result}"
        )
        trials.append(TrialRecord(id, route, TrialState.IMPORTED, reason, imported_row=row))
    return trials


def routes_to_measure(imported: Sequence[TrialRecord]) -> list[str]:
    """The default route, then those that did not crash, the fastest on record first."""
    timed = [
        (trial.imported_row.get("gpu_time") or math.inf, str(trial.route))
        for trial in imported
        if trial.imported_row and not trial.imported_row.get("crash")
    ]
    return ["default", *(route for _, route in sorted(timed))]
