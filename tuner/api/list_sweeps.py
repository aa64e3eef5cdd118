"""Lists the sweeps of a work folder."""

from datetime import UTC, datetime
from functools import cache

from routetune.api.documents import SCHEMA, Document, parts_document, speedup_document, state_of
from routetune.api.result import WORKDIR
from routetune.configs.values import PathLike
from routetune.session import tidying
from routetune.storage.folder import WorkFolder
from routetune.storage.ledger import Ledger
from routetune.storage.sweep_record import SweepRecord


def list_sweeps(*, workdir: PathLike = WORKDIR) -> Document:
    """The document of `tune list --json`."""
    folder = WorkFolder.at(workdir)
    if not folder.has_ledger:
        return {"schema": SCHEMA, "sweeps": []}
    with folder.ledger() as ledger:
        return sweeps_in(ledger)


def sweeps_in(ledger: Ledger) -> Document:
    """The same, from a ledger that is open. A part's sweep counts towards its whole's row."""
    counts = ledger.trial_counts()
    folder = WorkFolder(ledger.folder)
    size_of = cache(lambda path: tidying.size_bytes([path]))  # Sweeps share files.
    rows = []
    sweeps = {sweep.id: sweep for sweep in ledger.sweeps()}
    parts = {part for sweep in sweeps.values() for part in sweep.part_sweeps}
    for sweep in (each for each in sweeps.values() if each.id not in parts):
        own = [sweep, *(sweeps[part] for part in sweep.part_sweeps)]
        files = set().union(*(tidying.files_of(each, folder, ledger) for each in own))
        trials = sum(counts.get(each.id, 0) for each in own)
        row = _row(sweep, trials, sum(map(size_of, files)))
        rows.append(row | {"running": folder.is_running(sweep.id)})
    return {"schema": SCHEMA, "sweeps": rows}


def _row(sweep: SweepRecord, trials: int, disk_bytes: int) -> Document:
    finals = sweep.finals
    winner = finals.finalist(finals.winner) if finals else None
    return {
        "sweep": sweep.id,
        "created": datetime.fromtimestamp(sweep.created, UTC).isoformat("T", "seconds"),
        "model": sweep.model_label,
        "model_name": sweep.model_name,
        "backend": sweep.machine.backend,
        "state": state_of(sweep),
        "trials": trials,
        "verdict": str(finals.verdict) if finals else None,
        "speedup": speedup_document(finals.speedup if finals else None),
        "stopped_by": str(finals.stopped_by) if finals and finals.stopped_by else None,
        "latency_ms": winner.speed.median_ms if winner else None,
        "disk_bytes": disk_bytes,
        "parts": parts_document(sweep),
    }
