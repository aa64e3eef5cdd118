"""Puts a trtexec tuning cache in the ledger, as history that has yet to be measured here."""

import secrets
import time
from pathlib import Path

from routetune.configs import trtexec, values
from routetune.configs.errors import ConfigError
from routetune.configs.settings import Settings, make_settings
from routetune.routes.route import Route
from routetune.storage import trtexec_cache
from routetune.storage.folder import WorkFolder
from routetune.storage.records import Sweep, Trial
from routetune.storage.trtexec_cache import Cache
from routetune.verbs.reading import WORKDIR, PathLike, read
from routetune.verbs.results import SweepResult

# What decides the gate and the shapes. Other flags of the recorded run do not bind a new one.
_KEPT_FLAGS = (
    *("--loadInputs=", "--loadRefOutputs=", "--refPair=", "--accuracy", "--atol=", "--rtol="),
    *("--shapes=", "--minShapes=", "--optShapes=", "--maxShapes=", "--onnx="),
)


def import_cache(path: PathLike, *, workdir: PathLike = WORKDIR, **options: object) -> SweepResult:
    """`options` replace those of the recorded command, as `model` must if its file has moved."""
    cache, folder = trtexec_cache.read(Path(path)), WorkFolder.at(workdir)
    settings = _settings(cache).updated(options)
    if settings.model is None:
        raise ConfigError(f"{path} names no model. Give it with --model.")
    defaults = trtexec_cache.tokens(cache.header.get("default_build_route", ""))
    trials: dict[Route, Trial] = {}
    for row in cache.rows:
        changed = trtexec_cache.tokens(row["build_route"]).items()
        route = Route((knob, value) for knob, value in changed if defaults.get(knob) != value)
        time_ms, problem = row.get("gpu_time"), row.get("error_message")
        said = f"{time_ms:.4g} ms" if time_ms and not row.get("crash") else "a crash"
        reason = f"trtexec recorded {said}{f' ({problem})' if problem else ''}"
        number = trials[route].id if route in trials else len(trials) + 1
        trials[route] = Trial(number, route, reason=reason, detail={"imported": row})
    described = {
        "imported": str(values.path(path)),
        "machine": dict.fromkeys(("device", "hardware", "driver"), "an unknown device")
        | {"backend": "trtexec", "version": str(cache.header.get("tuner_version", ""))},
        "info": {"profiles": [], "decoder": None},
        "routes": cache.header["tuning_expr"],
        "search": str(cache.header.get("searching_algorithm")),
        "gate": {"metric": None, "threshold": None, "checks": []},
    }
    notes = ["These times are trtexec's. A route can win only once `tune resume` has measured it."]
    now = time.time()
    record = Sweep(secrets.token_hex(4), now, now, {}, "", settings.to_json(), described, notes)
    with folder.ledger(create=True) as ledger:
        ledger.save(record, trials.values())
        return read(folder, ledger, record.id)


def _settings(cache: Cache) -> Settings:
    header = cache.header
    kept = [word for word in header.get("argv", ()) if word.startswith(_KEPT_FLAGS)]
    options = trtexec.parse([*kept, f"--tuneBuildRoutes={header['tuning_expr']}"]).options
    return make_settings(None, options | recorded_paths(cache))


def recorded_paths(cache: Cache) -> dict[str, object]:
    """The header has absolute paths, where the command line may have had relative ones."""
    files, argv = cache.header.get("files", {}), cache.header.get("argv", ())
    found: dict[str, object] = {"model": files["onnx"]} if "onnx" in files else {}
    for ours, theirs in (("inputs", "inputs"), ("reference", "ref_outputs")):
        if isinstance(named := files.get(theirs), dict) and not any(
            "--refPair=" in w for w in argv
        ):
            found[ours] = ",".join(f"'{name}':{file}" for name, file in named.items())
    return found
