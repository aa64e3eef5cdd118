"""Removes what no sweep uses, and old sweeps if asked."""

import math
import time
from collections import Counter
from contextlib import ExitStack

from routetune.api.documents import Document
from routetune.api.remove import removal_document
from routetune.api.result import WORKDIR
from routetune.configs import values
from routetune.configs.values import PathLike
from routetune.session import tidying
from routetune.storage.errors import BusyError
from routetune.storage.folder import WorkFolder


def clean(
    *, older_than: str | float | None = None, dry_run: bool = False, workdir: PathLike = WORKDIR
) -> Document:
    """Free space, and return what was freed. `older_than` is a time since a sweep was last run.

    A sweep that is running or queued is spared.
    """
    cutoff = -math.inf
    if older_than is not None:
        cutoff = time.time() - values.for_flag("--older-than", values.age_s, older_than)
    folder = WorkFolder.at(workdir)
    if not folder.has_ledger:
        return removal_document([], 0, dry_run=dry_run)
    leaving, spared = [], []
    with folder.ledger() as ledger, ExitStack() as locks:
        candidates = set(tidying.everything_stored(folder))
        # A part stays for as long as a whole that uses it does, so wholes are settled first.
        sweeps = sorted(ledger.sweeps(), key=lambda sweep: not sweep.part_sweeps)
        in_use = Counter(part for sweep in sweeps for part in sweep.part_sweeps)
        for sweep in sweeps:
            if sweep.touched >= cutoff or in_use[sweep.id]:
                continue
            try:
                tidying.require_not_queued(sweep, ledger)
                locks.enter_context(folder.sweep_lock(sweep.id))
            except BusyError:
                spared.append(sweep.id)
                continue
            leaving.append(sweep)
            in_use.subtract(sweep.part_sweeps)
            candidates |= tidying.files_of(sweep, folder, ledger)
        ids = [sweep.id for sweep in leaving]
        if not dry_run:
            ledger.remove(ids)
        paths, idle_before = tidying.unused(candidates, leaving, folder, ledger)
        freed_bytes = tidying.size_bytes(paths)
        if not dry_run:
            tidying.delete(paths, idle_before)
    return removal_document(ids, freed_bytes, spared, dry_run=dry_run)
