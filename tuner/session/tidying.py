"""Removes sweeps, and the files that no sweep uses.

Rows go first, in one transaction, so a kill leaves only files that nothing names.
"""

import os
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path

from routetune.configs.atomic import discard_folder
from routetune.configs.disk import writing
from routetune.search.retention import needed_by
from routetune.session.relocation import relocated
from routetune.storage import activity
from routetune.storage.errors import BusyError
from routetune.storage.folder import WorkFolder
from routetune.storage.ledger import Ledger
from routetune.storage.queue import ACTIVE
from routetune.storage.sweep_record import SweepRecord


def files_of(sweep: SweepRecord, folder: WorkFolder, ledger: Ledger) -> set[Path]:
    """The files and folders that a sweep uses. Other sweeps may use some of them too."""
    paths = {folder.logs(sweep.id)}
    for sha256 in needed_by(sweep, ledger):
        paths |= {folder.engines.folder / sha256, folder.engines.cache_path(sha256)}
        paths.add(folder.models.folder / sha256)
    if sweep.plan:
        paths.add(folder.workload(sweep.plan.workload))
    settings = relocated(sweep, folder.root).settings
    given = [settings.model, settings.labels, settings.processor_folder]
    given += [source.path for source in (*settings.inputs, *settings.calibration)]
    for path in map(Path, filter(None, given)):
        for home in (folder.uploads, folder.prepared, folder.workloads):
            if home in path.parents:
                paths.add(home / path.relative_to(home).parts[0])
    return {path for path in paths if path.exists()}


def size_bytes(paths: Iterable[Path]) -> int:
    """The size of files, and of all that is in folders. What vanishes meanwhile counts as 0."""
    total = 0
    for path in paths:
        with suppress(FileNotFoundError):
            total += size_bytes(path.iterdir()) if path.is_dir() else path.stat().st_size
    return total


def require_not_queued(sweep: SweepRecord, ledger: Ledger) -> None:
    """Refuse a sweep that the service has yet to finish, or to compare."""
    if any(sweep.id in each.key and each.phase in ACTIVE for each in ledger.tickets()):
        raise BusyError(f"Sweep {sweep.id} is in the service's queue. Cancel it there first.")


def unused(
    candidates: Iterable[Path], leaving: Sequence[SweepRecord], folder: WorkFolder, ledger: Ledger
) -> tuple[list[Path], float]:
    """The candidates that nothing but the `leaving` sweeps uses, and a time for `delete`."""
    idle_before = activity.idle_before(folder.locks)
    free = set(candidates)
    ids = {sweep.id for sweep in leaving}
    for sweep in ledger.sweeps():
        if sweep.id not in ids:
            free -= files_of(sweep, folder, ledger)
    return sorted(path for path in free if _is_idle(path, idle_before)), idle_before


def everything_stored(folder: WorkFolder) -> list[Path]:
    """Each engine, model and cache, and each folder of samples or logs, but no upload."""
    names = ("engines", "models", "workloads", "prepared", "logs", "scratch", "timing-caches")
    return [path for name in names for path in (folder.root / name).glob("*")]


def delete(paths: Iterable[Path], idle_before: float) -> None:
    """Delete those that no command has taken up since."""
    for path in paths:
        if not _is_idle(path, idle_before):
            continue
        with writing(path):
            if path.is_dir():
                discard_folder(path)
            else:
                path.unlink(missing_ok=True)


def _is_idle(path: Path, idle_before: float) -> bool:
    try:
        return os.lstat(path).st_mtime < idle_before
    except FileNotFoundError:
        return False
