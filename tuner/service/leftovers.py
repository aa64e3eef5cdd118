"""Which sweep an upload belongs to, and the uploads that belong to none."""

import shutil
from collections.abc import Iterable
from pathlib import Path

from routetune.session import tidying
from routetune.session.relocation import relocated
from routetune.storage.folder import WorkFolder
from routetune.storage.sweep_record import SweepRecord


def upload_of(record: SweepRecord, folder: WorkFolder) -> Path | None:
    """The folder of a sweep's uploaded files. A sweep from the command line has none."""
    model = Path(str(relocated(record, folder.root).settings.model))
    return next((each for each in model.parents if each.parent == folder.uploads), None)


def drop_unused(uploads: Iterable[Path], folder: WorkFolder, *, dry_run: bool = False) -> int:
    """Delete those that no sweep needs, and return their size. None may still be arriving."""
    with folder.ledger(create=True) as ledger:
        models = (Path(str(sweep.settings.model)) for sweep in ledger.sweeps())
        needed = {name for model in models for name in model.parts}
    unused = [path for path in uploads if path.name not in needed]
    freed_bytes = tidying.size_bytes(unused)
    if not dry_run:
        for path in unused:
            shutil.rmtree(path, ignore_errors=True)
    return freed_bytes
