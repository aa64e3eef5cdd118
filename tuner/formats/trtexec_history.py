"""A trtexec tuning cache as a sweep: its settings, its record and its trials."""

import contextlib
import math
import time
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from routetune.configs.errors import ConfigError
from routetune.configs.settings import Settings, make_settings
from routetune.evaluators.backends.base import Machine
from routetune.formats import trtexec_flags
from routetune.formats.trtexec_cache import Cache, tokens
from routetune.formats.trtexec_flags import CommandLine
from routetune.routes.route import Route
from routetune.session.records import new_id
from routetune.storage.states import TrialState
from routetune.storage.sweep_record import Origin, OriginKind, SweepRecord
from routetune.storage.trial_record import Trial

# How the recorded run searched, and where. These do not bind a new one.
_NOT_IMPORTED = ("search", "budget", "device")
# These change the model, which the rows of an imported cache do not describe.
_CHANGING_THE_MODEL = (*trtexec_flags.PRECISIONS, "inputIOFormats", "outputIOFormats")
_UNKNOWN = "an unknown device"
_NOTE = "These times are trtexec's. A route can win only once `tune resume` has measured it."


def recorded_command(cache: Cache) -> CommandLine:
    """The command that wrote a cache. Nobody can edit it, so a refused flag becomes a note."""
    argv = [word for word in cache.header.get("argv", ()) if word.startswith("-")]
    kept, notes = [], []
    for word in argv:
        try:
            name, value = trtexec_flags.read_flag(word)
        except ConfigError as error:
            reason = str(error).removesuffix(" Leave it out.")
            notes.append(f"The recorded {word} is left out. {reason}")
            continue
        if name not in (*trtexec_flags.ROUTE_FLAGS, "continue"):
            kept.append((name, value, word))
    if trtexec_flags.shapes_disagree({name: value for name, value, _ in kept}):
        notes.append("The recorded --optShapes is left out: engines are built for --shapes.")
        kept = [flag for flag in kept if flag[0] != "optShapes"]
    routes = f"--tuneBuildRoutes={cache.header['tuning_expr']}"
    command = trtexec_flags.parse([*(word for _, _, word in kept), routes])
    return replace(command, notes=(*command.notes, *notes))


def settings_of(cache: Cache) -> Settings:
    """The settings that would measure the cache's routes again."""
    command = recorded_command(cache)
    options = {name: v for name, v in command.options.items() if name not in _NOT_IMPORTED}
    notes = list(command.notes)
    if "routetune" not in cache.header:  # In ours, the rows and the model hold these.
        notes += [
            f"The recorded --{name} is left out: the model is measured in its own types."
            for name in _CHANGING_THE_MODEL
            if command.flags.get(name, "chw") != "chw"
        ]
    with contextlib.chdir(folder_of(cache)):
        settings = make_settings(None, options | recorded_paths(cache))
    return replace(settings, notes=tuple(notes))


def folder_of(cache: Cache) -> Path:
    """What the recorded command's paths are relative to: where it ran, if that is known."""
    folder = Path(cache.header.get("routetune", {}).get("folder", "."))
    return folder if folder.is_dir() else Path()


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
        notes=(_NOTE, *settings.notes),
    )


def trials_of(cache: Cache) -> list[Trial]:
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
        trials.append(Trial(id, route, TrialState.IMPORTED, reason, imported_row=row))
    return trials


def routes_to_measure(imported: Sequence[Trial]) -> list[str]:
    """The default route, then those that did not crash, the fastest on record first."""
    timed = [
        (trial.imported_row.get("gpu_time") or math.inf, str(trial.route))
        for trial in imported
        if trial.imported_row and not trial.imported_row.get("crash")
    ]
    return ["default", *(route for _, route in sorted(timed))]
