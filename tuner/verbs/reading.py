"""Reads the ledger. These work while a sweep runs."""

import os
from datetime import UTC, datetime
from typing import Any, TypeAlias

from routetune.storage.folder import WorkFolder
from routetune.storage.ledger import Ledger
from routetune.storage.records import Sweep
from routetune.verbs.results import SCHEMA, SweepResult

PathLike: TypeAlias = str | os.PathLike[str]
SweepRef: TypeAlias = str | SweepResult | None
WORKDIR = ".tune"


def id_of(sweep: SweepRef) -> str | None:
    return sweep.id if isinstance(sweep, SweepResult) else sweep


def read(folder: WorkFolder, ledger: Ledger, sweep: SweepRef) -> SweepResult:
    record = ledger.sweep(id_of(sweep))
    return SweepResult(record, ledger.trials(record.id), folder.log(record.id, 0).parent)


def show(sweep: SweepRef = None, *, workdir: PathLike = WORKDIR) -> SweepResult:
    """Read a sweep, by its id or the start of it. The default is the latest."""
    folder = WorkFolder.at(workdir)
    with folder.ledger() as ledger:
        return read(folder, ledger, sweep)


def list_sweeps(*, workdir: PathLike = WORKDIR) -> dict[str, Any]:
    folder = WorkFolder.at(workdir)
    if not folder.has_ledger:
        return {"schema": SCHEMA, "sweeps": []}
    with folder.ledger() as ledger:
        return summary(ledger)


def summary(ledger: Ledger) -> dict[str, Any]:
    counts = ledger.trial_counts()
    rows = [_row(sweep, counts.get(sweep.id, 0)) for sweep in ledger.sweeps()]
    return {"schema": SCHEMA, "sweeps": rows}


def _row(sweep: Sweep, trials: int) -> dict[str, Any]:
    finals = sweep.finals or {}
    speedups = (f["speedup"] for f in finals.get("finalists", ()) if f["id"] == finals["winner"])
    return {
        "sweep": sweep.id,
        "created": datetime.fromtimestamp(sweep.created, UTC).isoformat("T", "seconds"),
        "model": sweep.settings["model"],
        "backend": sweep.setup["machine"]["backend"],
        "state": "complete" if finals else "incomplete",
        "trials": trials,
        "verdict": finals.get("verdict"),
        "speedup": next(speedups, None),
    }
