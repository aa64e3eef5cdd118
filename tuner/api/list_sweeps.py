"""Lists the sweeps of a work folder."""

from datetime import UTC, datetime

from routetune.api.documents import SCHEMA, Document, speedup_document, state_of
from routetune.api.result import WORKDIR
from routetune.configs.values import PathLike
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
    """The same, from a ledger that is open."""
    counts = ledger.trial_counts()
    rows = [_row(sweep, counts.get(sweep.id, 0)) for sweep in ledger.sweeps()]
    return {"schema": SCHEMA, "sweeps": rows}


def _row(sweep: SweepRecord, trials: int) -> Document:
    finals = sweep.finals
    return {
        "sweep": sweep.id,
        "created": datetime.fromtimestamp(sweep.created, UTC).isoformat("T", "seconds"),
        "model": str(sweep.settings.model),
        "backend": sweep.machine.backend,
        "state": state_of(sweep),
        "trials": trials,
        "verdict": str(finals.verdict) if finals else None,
        "speedup": speedup_document(finals.speedup if finals else None),
    }
