"""Sweeps and trials become typed records, and each finished trial gains its recipe.

Format 0001 left the recipe and the gate to be derived from the route and the settings. The rules
for that are written out here, and import nothing, so that no later change can alter them.
"""

import hashlib
import json
import math
from typing import Any

import sqlalchemy as sa
from alembic import op

revision = "0002"
down_revision = "0001"

Json = dict[str, Any]

_IDENTITY = {
    "model": "the model",
    "weight_files": "the weight files",
    "plugins": "the plugins",
    "inputs": "the inputs",
    "reference": "the reference",
    "calibration": "the calibration samples",
    "gate_code": "the metric's code",
    "seed": "the seed",
    "runtime": "the runtime",
    "device": "the device",
    "driver": "the driver",
}
_ORIGINS = {"imported": "import", "selected_from": "select", "recheck_of": "recheck"}
_FIGURES = ("median_ms", "p99_ms", "throughput_qps")
_MEASUREMENTS = ("reason", "attempts", "loss", "losses", *_FIGURES, "cost", "engine_sha256")

_UNREPAIRED = {"mixed": "fp16", "mixed-int8": "int8", "mixed-fp8": "fp8"}
_QUANTIZED = ("int8", "fp8", "int8-weights", "int4-weights")
_RUN_KNOBS = ("cuda_graph", "streams", "threads", "batch", "prefer_nhwc")
_FOLDS = ("fold_constants", "fold_batchnorm")
_GRAPH_FUSION = {"fold": _FOLDS, "full": (*_FOLDS, "layer_norm", "rms_norm", "gelu")}
_LOW_FUSION = (
    *("-kgen:fuse_copy", "-kgen:fuse_reduction", "-kgen:fuse_conv", "-kgen:fuse_xpos"),
    *("-transpose_fusion", "-slice_fusion", "-late_h_fusion", "-peep:conv_h_fusion"),
)
_HIGH_FUSION = ("-cask_fusion:fc_multi_outputs", "-match_ragged_mha", "-peep:match_gemv_mha")
_NATIVE_FUSION = {
    "low": dict.fromkeys(_LOW_FUSION, "off"),
    "high": dict.fromkeys(_HIGH_FUSION, "on"),
}


def upgrade() -> None:
    """Fill a `record` column in both tables, then drop the columns that it replaces."""
    connection = op.get_bind()
    for table in ("sweeps", "trials"):
        op.add_column(table, sa.Column("record", sa.Text, nullable=False, server_default=""))
    for sweep in _rows(
        "SELECT * FROM sweeps", ("identity", "settings", "setup", "notes", "finals")
    ):
        connection.exec_driver_sql(
            "UPDATE sweeps SET record = ? WHERE id = ?", (json.dumps(_sweep(sweep)), sweep["id"])
        )
        query = "SELECT * FROM trials WHERE sweep = ?"
        for trial in _rows(query, ("route", "losses", "detail"), sweep["id"]):
            record = _trial(trial, sweep["setup"])
            connection.exec_driver_sql(
                "UPDATE trials SET status = ?, record = ? WHERE sweep = ? AND id = ?",
                (_state(trial), json.dumps(record), sweep["id"], trial["id"]),
            )
    for column in ("identity", "request", "settings", "setup", "notes", "finals"):
        op.drop_column("sweeps", column)
    for column in (*_MEASUREMENTS, "duplicate_of", "detail"):
        op.drop_column("trials", column)


def _rows(query: str, json_columns: tuple[str, ...], *parameters: str) -> list[Json]:
    rows = [dict(row) for row in op.get_bind().exec_driver_sql(query, parameters).mappings()]
    for row in rows:
        row.update({column: json.loads(row[column] or "null") for column in json_columns})
    return rows


def _sweep(row: Json) -> Json:
    setup, settings = row["setup"], row["settings"]
    record = {key: row[key] for key in ("id", "created", "touched", "settings", "notes")}
    record |= {key: setup[key] for key in ("machine", "routes", "search")}
    for key, kind in _ORIGINS.items():
        if key in setup:
            record["origin"] = {"kind": kind, "source": setup[key]}
    if "imported" in setup:
        return record
    identity_hash = hashlib.sha256(json.dumps([row["identity"]], sort_keys=True).encode())
    record["plan"] = {
        "identity": {name: row["identity"][phrase] for name, phrase in _IDENTITY.items()},
        "model": setup["info"],
        "criteria": {"checks": _checks(settings, setup["info"])},
        "workload": identity_hash.hexdigest()[:16],
        "listed": [] if "selected_from" in setup else setup["listed"],
    }
    if not setup["info"]["decoder"]:  # `rel` was the default, and stays this sweep's metric.
        settings["metric"].setdefault("", "rel")
    if finals := row["finals"]:
        finalists = [
            each | {"speed": _speed(each, each["profiles"])} for each in finals["finalists"]
        ]
        record["finals"] = finals | {"finalists": finalists, "kept_files": finals["engines"]}
    return record


def _checks(settings: Json, model: Json) -> list[Json]:
    metrics, thresholds, rates = (
        settings["metric"],
        settings["threshold"],
        settings["mismatch_rate"],
    )

    def check(name: str, output: str, metric: str) -> Json:
        parameters = {key: settings[key] for key in ("atol", "rtol", "top_k", "class_axis")}
        return {
            "name": name,
            "output": output,
            "metric": {"name": metric, **parameters},
            "threshold": thresholds.get(name, thresholds.get("")) or 0.01,
        }

    floats = [each["name"] for each in model["outputs"] if each["dtype"].startswith("float")]
    if model["decoder"] and "" not in metrics:
        logits = model["decoder"]["logits"]
        checks = [check("top1", logits, "greedy"), check("kl", logits, "kl")]
        checks += [check(name, name, metric) for name, metric in metrics.items()]
    else:
        checks = [check(name, name, metrics.get(name) or metrics.get("", "rel")) for name in floats]
    for name in (each["name"] for each in model["outputs"]):
        rate = rates.get(name, rates.get(""))
        if rate and name not in floats:
            checks.append(check(name, name, "mismatch") | {"threshold": math.nextafter(rate, 2)})
    return checks


def _speed(figures: Json, profiles: list[Json] | None) -> Json:
    return {**{name: figures[name] for name in _FIGURES}, "profiles": profiles or []}


def _state(row: Json) -> str:
    if row["status"] != "pending":
        return str(row["status"])
    if "imported" in row["detail"]:
        return "imported"
    return "running" if row["attempts"] else "waiting"


def _trial(row: Json, setup: Json) -> Json:
    detail, status = row["detail"], row["status"]
    record = {k: row[k] for k in ("reason", "attempts", "cost", "engine_sha256", "duplicate_of")}
    record |= {key: detail.get(key) for key in ("model_sha256", "memory_bytes", "violation")}
    record |= {"notes": detail.get("notes", []), "imported_row": detail.get("imported")}
    if repair := detail.get("repair"):
        record["repair"] = repair | {"keep": repair["nodes"]}
    if status != "pending":
        record["recipe"] = _recipe(row["route"], detail, setup["machine"], setup["info"])
    if row["median_ms"] is not None:
        record["speed"] = _speed(row, detail.get("profiles"))
    if row["loss"] is not None:
        record["accuracy"] = {"losses": row["losses"]}
    elif status == "inaccurate":
        record["accuracy"] = {"losses": row["losses"], "fault": row["reason"]}
    if status in ("failed", "crashed", "timed_out") and row["cost"] is None:
        record["failure"] = {"state": status, "reason": row["reason"]}
    return record


def _recipe(route: dict[str, str], detail: Json, machine: Json, model: Json) -> Json:
    is_tensorrt = machine["backend"] != "onnxruntime"
    precision = route.get("precision", "fp32")
    precision = _UNREPAIRED.get(precision, precision)
    fusion = route.get("fusion", "")
    fused = _GRAPH_FUSION.get(fusion, ())
    has_float_base = is_tensorrt and (machine["compute_capability"] or 75) >= 75
    float_base = route.get("float_base", "fp16") if has_float_base else "fp32"

    run_knobs = _RUN_KNOBS if is_tensorrt else (*_RUN_KNOBS, "tf32")
    graph_knobs = ("fusion", "precision", "float_base", *model["rewrites"])
    build_options = _fusion_options(fusion, machine)
    for knob in sorted(route):
        if knob not in run_knobs and knob not in graph_knobs:
            build_options[knob] = route[knob]
    return {
        "version": 1,
        "rewrites": [name for name in model["rewrites"] if name in route or name in fused],
        "precision": precision,
        "float_base": float_base if precision in _QUANTIZED else "fp32",
        "cpu": machine["device"] == "cpu",
        "keep": sorted(detail.get("repair", {}).get("nodes", ())),
        "refused": detail.get("refused_operators", []),
        "opset": 13 if model["opset"] < (9 if is_tensorrt else 7) else 0,
        "build_options": build_options,
        "run_options": {knob: route[knob] for knob in sorted(route) if knob in run_knobs},
    }


def _fusion_options(level: str, machine: Json) -> dict[str, str]:
    if machine["backend"] == "onnxruntime":
        return {"fusion": level} if level else {}
    if level not in _NATIVE_FUSION:
        return {}
    known = {each["option"] for each in json.loads(machine["native_knobs"])["tuner_options"]}
    return {knob: value for knob, value in _NATIVE_FUSION[level].items() if knob in known}
