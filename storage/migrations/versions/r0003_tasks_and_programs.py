"""Each model gains its task, and the sweep of a model in parts becomes a sweep like any other.

Format 0002 gave such a sweep a `whole` in place of a plan, and found its engines again by their
routes. The rules are written out here, and import nothing, so that no later change can alter them.
"""

import hashlib
import json
import re
from typing import Any

import sqlalchemy as sa
from alembic import op

revision = "0003"
down_revision = "0002"

Json = dict[str, Any]

# The notes by which format 0002 told that a gate proves little.
_WARNING = re.compile(r"would pass|could pass|nothing was verified|gate only checks|is only \d")


def upgrade() -> None:
    connection = op.get_bind()
    rows = connection.execute(sa.text("SELECT id, record FROM sweeps")).all()
    sweeps = {id: json.loads(record) for id, record in rows}
    for sweep in sweeps.values():
        sweep["warnings"] = [note for note in sweep.get("notes", ()) if _WARNING.search(note)]
        _rename(sweep.get("finals"), "luck", "build_variance")
        _rename(sweep.get("plan"), "precedents", "warm_starts")
        if sweep["settings"].get("part"):
            sweep["settings"]["processor_folder"] = None
        if whole := sweep.pop("whole", None):
            sweep["parts"] = whole["parts"]
            sweep["plan"] = _plan(sweep, whole, sweeps)
            _name_engines(connection, sweep, sweeps)
        elif sweep.get("plan") and sweep["plan"]["model"]["decoder"]:
            _as_generating(sweep["plan"]["model"], sweep["plan"]["criteria"]["checks"])
    for id, sweep in sweeps.items():
        update = sa.text("UPDATE sweeps SET record = :record WHERE id = :id")
        connection.execute(update, {"id": id, "record": json.dumps(sweep)})


def _rename(document: Json | None, old: str, new: str) -> None:
    if document and old in document:
        document[new] = document.pop(old)


def _as_generating(model: Json, checks: list[Json]) -> None:
    """A decoder that was timed by single calls has the context that its profiles reach.

    Only the others had their `top1` and `kl` taken as means.
    """
    decoder, (prefill, decode) = model["decoder"], model["profiles"]
    model["task"] = "generate"
    if decoder.get("max_context"):
        for check in checks:
            check["is_mean"] = check["name"] in ("top1", "kl")
    else:
        past = next(iter(decoder["cache"]))
        axis = prefill["max"][past].index(0)
        decoder["max_context"] = decode["max"][past][axis] + 2


def _plan(sweep: Json, whole: Json, sweeps: dict[str, Json]) -> Json:
    """A part that has no sweep yet is described when it gets one."""
    parts: Json = {part["name"]: {"inputs": [], "outputs": []} for part in whole["parts"]}
    models = {p["name"]: sweeps[p["sweep"]]["plan"]["model"] for p in whole["parts"] if p["sweep"]}
    parts |= {n: {"inputs": m["inputs"], "outputs": m["outputs"]} for n, m in models.items()}
    hears = any(re.match(r"[\d,]+ clips? (was|were) prepared", note) for note in sweep["notes"])
    model = {
        "inputs": [{"name": "source", "dtype": "object", "dims": None}],
        "outputs": [{"name": "text", "dtype": "str", "dims": [1]}],
        "profiles": [{"min": {}, "opt": {}, "max": {}}],
        "weight_files": whole["weight_files"],
        "plugins": sweep["settings"].get("plugins", []),
        "size_bytes": sum(each["size_bytes"] for each in models.values()),
        "opset": min((each["opset"] for each in models.values()), default=1 << 10),
        "task": "transcribe" if hears else "generate",
        "parts": parts,
    }
    workload = hashlib.sha256(json.dumps(whole["identity"]).encode()).hexdigest()[:16]
    settled = {key: whole[key] for key in ("identity", "criteria")}
    return {**settled, "model": model, "workload": workload, "listed": []}


def _name_engines(connection: sa.Connection, sweep: Json, sweeps: dict[str, Json]) -> None:
    """Write into each trial of a whole the engines that its route stands for."""
    own = {p["name"]: p["sweep"] for p in sweep["parts"] if p["sweep"]}
    of_parts = {name: _trials(connection, id) for name, id in own.items()}
    for number, (route, record) in _trials(connection, sweep["id"]).items():
        engines = {}
        for name, trials in of_parts.items():
            prefix = f"{name}."
            wanted = {k.removeprefix(prefix): v for k, v in route.items() if k.startswith(prefix)}
            found = next((each for route, each in trials.values() if route == wanted), {})
            if found.get("duplicate_of") is not None:
                _, found = trials[found["duplicate_of"]]
            if found.get("engine_sha256"):
                machine = sweeps[own[name]]["machine"]
                engines[name] = {
                    "sha256": found["engine_sha256"],
                    "run_options": found["recipe"].get("run_options", {}),
                    "backend": machine["backend"],
                    "device": machine["device"],
                }
        if record.get("engine_sha256"):
            record |= {"recipe": {}, "parts": engines}
            update = sa.text("UPDATE trials SET record = :record WHERE sweep = :sweep AND id = :id")
            values = {"record": json.dumps(record), "sweep": sweep["id"], "id": number}
            connection.execute(update, values)


def _trials(connection: sa.Connection, sweep: str) -> dict[int, tuple[Json, Json]]:
    select = sa.text("SELECT id, route, record FROM trials WHERE sweep = :sweep")
    rows = connection.execute(select, {"sweep": sweep})
    return {id: (json.loads(route), json.loads(record)) for id, route, record in rows}
